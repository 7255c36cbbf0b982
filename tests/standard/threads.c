/* Several threads of a rank in the library at once. */
#define THREAD_LEVEL MPI_THREAD_MULTIPLE
#include "../check.h"

#include <pthread.h>
#include <stdatomic.h>

enum { THREADS = 4, ROUNDS = 40 };

static void on_threads(void *work(void *)) {
  pthread_t threads[THREADS];
  for (intptr_t thread = 1; thread < THREADS; thread++)
    CHECK(!pthread_create(&threads[thread], NULL, work, (void *)thread));
  work(0);
  for (int thread = 1; thread < THREADS; thread++) pthread_join(threads[thread], NULL);
}

/* One thread's blocking call can only end through another's, even on one rank. */
static void *send_or_receive(void *argument) {
  int thread = (intptr_t)argument, tag = thread / 2, is_main;
  MPI_Is_thread_main(&is_main);
  CHECK_EQ(is_main, thread == 0);
  for (int round = 0; round < ROUNDS; round++) {
    int count = COUNTS[round % LENGTH(COUNTS)],
        *data = thread % 2 ? filled(count, round + tag) : blank(count);
    if (thread % 2) MPI_Ssend(data, count, MPI_INT, next, tag, WORLD);
    else MPI_Recv(data, count, MPI_INT, previous, tag, WORLD, MPI_STATUS_IGNORE);
    CONSUME(data, count, round + tag);
  }
  return NULL;
}

TEST(a_blocked_thread_blocks_no_other) { on_threads(send_or_receive); }

static atomic_int received[THREADS * ROUNDS];

static void *share_a_queue(void *argument) {
  for (int round = 0; round < ROUNDS; round++) {
    int number = (intptr_t)argument * ROUNDS + round, *out = filled(number * 50, number);
    MPI_Request request;
    MPI_Message message;
    MPI_Status status;
    MPI_Isend(out, number * 50, MPI_INT, next, number, WORLD, &request);
    MPI_Mprobe(MPI_ANY_SOURCE, MPI_ANY_TAG, WORLD, &message, &status);
    int count = count_of(&status, MPI_INT), *in = blank(count);
    MPI_Mrecv(in, count, MPI_INT, &message, MPI_STATUS_IGNORE);
    CONSUME(in, count, status.MPI_TAG);
    received[status.MPI_TAG]++;
    MPI_Wait(&request, MPI_STATUS_IGNORE);
    free(out);
  }
  return NULL;
}

TEST(matched_probes_give_each_message_to_one_thread) {
  on_threads(share_a_queue);
  CHECK_EACH(received, THREADS * ROUNDS, 1);
}

static MPI_Comm comms[THREADS];

static void add(void *from, void *into, int *count, MPI_Datatype *type) {
  for (int i = 0; i < *count; i++) ((int *)into)[i] += ((int *)from)[i];
}

static void *make_and_reduce(void *argument) {
  for (int round = 0; round < ROUNDS / 2; round++) {
    int count = COUNTS[(round + (intptr_t)argument) % 8], *data = filled(count, rank);
    MPI_Comm comm;
    MPI_Op op;
    MPI_Op_create(add, 1, &op);
    if (round % 2) MPI_Comm_dup(comms[(intptr_t)argument], &comm);
    else MPI_Comm_split(comms[(intptr_t)argument], 0, -rank, &comm);
    MPI_Allreduce(MPI_IN_PLACE, data, count, MPI_INT, round % 3 ? MPI_SUM : op, comm);
    CHECK_EACH(data, count, pattern_sum(ranks, i));
    MPI_Comm_free(&comm), MPI_Op_free(&op);
    free(data);
  }
  return NULL;
}

TEST(threads_make_objects_and_run_collectives_at_once) {
  for (int thread = 0; thread < THREADS; thread++) MPI_Comm_dup(WORLD, &comms[thread]);
  on_threads(make_and_reduce);
  for (int thread = 0; thread < THREADS; thread++) MPI_Comm_free(&comms[thread]);
}
