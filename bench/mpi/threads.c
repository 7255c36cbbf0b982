/* Calls under MPI_THREAD_MULTIPLE: from one thread, and from two at once. */
#include <pthread.h>

#include "calls.h"

static pthread_t second;
static pthread_barrier_t meeting;
static int ending;

static void *work(void *nothing) {
  while (pthread_barrier_wait(&meeting), !ending) {
    exchange(WINDOW, WINDOW);
    pthread_barrier_wait(&meeting);
  }
  return nothing;
}

static void start_thread(void) {
  ending = 0;
  pthread_barrier_init(&meeting, NULL, 2);
  if (pthread_create(&second, NULL, work, NULL)) fail("cannot start a thread");
}

static void exchange_in_both(void) {
  pthread_barrier_wait(&meeting);
  exchange_window();
  pthread_barrier_wait(&meeting);
}

static void end_thread(void) {
  ending = 1;
  pthread_barrier_wait(&meeting);
  pthread_join(second, NULL);
  pthread_barrier_destroy(&meeting);
}

const struct benchmark threads[] = {
    {"threaded-send", "Round trip under MPI_THREAD_MULTIPLE", write_one, send_bytes, check_partner,
     .largest = 1 << 20, .traits = THREADED | PAIRED},
    {"threaded-rate", "48 messages each way under MPI_THREAD_MULTIPLE", write_all, exchange_window, check_all,
     .only = 16, .copies = WINDOW, .traits = THREADED},
    {"threaded-allreduce", "Allreduce under MPI_THREAD_MULTIPLE", write_terms, allreduce, check_sum,
     .only = 8, .traits = THREADED},
    {"two-threads", "48 messages each way in each of two threads", write_all, exchange_in_both, check_all,
     start_thread, end_thread, .only = 16, .copies = 2 * WINDOW, .traits = THREADED | HOST_ONLY},
    {0},
};
