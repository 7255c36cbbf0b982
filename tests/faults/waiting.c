/* Programs with threads in which every rank waits for a long time. Only the last is wrong. */
#define THREAD_LEVEL MPI_THREAD_MULTIPLE
#include "../check.h"

#include <pthread.h>
#include <unistd.h>

/* Long enough for the search for deadlocks to come to an end. */
enum { SECONDS = 5 };

static void receive(int from, int tag) {
  MPI_Recv(&(int){0}, 1, MPI_INT, from, tag, WORLD, MPI_STATUS_IGNORE);
}

TEST(a_slow_rank) {
  if (rank == ranks - 1) sleep(SECONDS);
}

static void *send_late(void *seconds) {
  sleep((intptr_t)seconds);
  MPI_Send(&rank, 1, MPI_INT, next, 0, WORLD);
  return NULL;
}

static void wait_for_threads(intptr_t seconds) {
  pthread_t thread;
  pthread_create(&thread, NULL, send_late, (void *)seconds);
  receive(previous, 0);
  pthread_join(thread, NULL);
}

TEST(a_slow_thread) { wait_for_threads(SECONDS); }

TEST(a_very_slow_thread) { wait_for_threads(12); }

static MPI_Request event;
static int query(void *state, MPI_Status *status) { return MPI_Status_set_cancelled(status, 0); }
static int release(void *state) { return MPI_SUCCESS; }
static int cancel(void *state, int complete) { return MPI_SUCCESS; }
static void *complete_late(void *unused) { return sleep(SECONDS), MPI_Grequest_complete(event), NULL; }

TEST(a_generalised_request) {
  pthread_t thread;
  MPI_Grequest_start(query, release, cancel, NULL, &event);
  MPI_Request request = event;
  pthread_create(&thread, NULL, complete_late, NULL);
  MPI_Wait(&request, MPI_STATUS_IGNORE);
  pthread_join(thread, NULL);
}

static void slow_sum(void *in, void *in_out, int *count, MPI_Datatype *type) {
  sleep(SECONDS);
  *(int *)in_out += *(int *)in;
}

TEST(a_slow_reduction) {
  MPI_Op op;
  int sum = 0;
  MPI_Op_create(slow_sum, 1, &op);
  MPI_Reduce(&(int){1}, &sum, 1, MPI_INT, op, 1, WORLD);
  CHECK_EQ(sum, rank == 1 ? ranks : 0);
}

static void *receive_in_vain(void *unused) { return receive(next, 2), NULL; }

TEST(every_thread_is_blocked) {
  pthread_t thread;
  pthread_create(&thread, NULL, receive_in_vain, NULL);
  receive(next, 1);
}
