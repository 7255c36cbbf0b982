/* Very many messages, communicators and threads. Work that grew with the square of a number would time out.
 */
#define THREAD_LEVEL MPI_THREAD_MULTIPLE
#include "../refusal.h"

#include <limits.h>
#include <pthread.h>
#include <sys/resource.h>
#include <unistd.h>

enum { DEPTH = 100000, COMMS = 20000, THREADS = 48 };

static long peak_mib(void) {
  struct rusage usage;
  getrusage(RUSAGE_SELF, &usage);
  return usage.ru_maxrss >> 10;
}

TEST(a_root_that_runs_ahead_is_held_back) {
  enum { WORDS = 2000 };
  static int data[WORDS];
  int found;
  for (double start = MPI_Wtime(); rank == 1 && MPI_Wtime() - start < 0.5;)
    MPI_Iprobe(0, 0, WORLD, &found, MPI_STATUS_IGNORE);
  for (int round = 0; round < 25000; round++) {
    data[WORDS - 1] = rank ? BLANK : round;
    MPI_Bcast(data, WORDS, MPI_INT, 0, WORLD);
    CHECK_EQ(data[WORDS - 1], round);
  }
  CHECK(peak_mib() < 128);
}

/* Receives name the tags from last to first, so each match is at the far end of its queue. */
TEST(deep_queues_on_either_side) {
  static MPI_Request requests[2 * DEPTH];
  int *out = filled(DEPTH, rank);
  for (int receives_first = 0; receives_first < 2; receives_first++) {
    int *in = blank(DEPTH);
    for (int half = 0; half < 2; half++, barrier())
      for (int i = 0, tag = DEPTH - 1; i < DEPTH; i++, tag--)
        if (half == receives_first) MPI_Isend(out + i, 1, MPI_INT, next, i, WORLD, &requests[i]);
        else
          MPI_Irecv(in + tag, 1, MPI_INT, i % 2 ? previous : MPI_ANY_SOURCE, tag, WORLD,
                    &requests[DEPTH + i]);
    MPI_Waitall(2 * DEPTH, requests, MPI_STATUSES_IGNORE);
    CONSUME(in, DEPTH, previous);
  }
  free(out);
}

TEST(many_communicators_each_with_a_collective_under_way) {
  static MPI_Comm comms[COMMS];
  static MPI_Request requests[COMMS];
  int *sums = filled(COMMS, rank);
  for (int i = 0; i < COMMS; i++) MPI_Comm_dup(i % 2 ? comms[i - 1] : WORLD, &comms[i]);
  for (int n = 0, i; n < COMMS && (i = rank % 2 ? n : COMMS - 1 - n, 1); n++)
    MPI_Iallreduce(MPI_IN_PLACE, sums + i, 1, MPI_INT, MPI_SUM, comms[i], &requests[i]);
  MPI_Waitall(COMMS, requests, MPI_STATUSES_IGNORE);
  CHECK_EACH(sums, COMMS, pattern_sum(ranks, i));
  for (int i = 0; i < COMMS; i++) MPI_Comm_free(&comms[i]);
  free(sums);
}

static void *converse(void *number) {
  int tag = (intptr_t)number, count = tag % 8 ? 5 : 120000;
  for (int round = 0; round < 10; round++) {
    int *out = filled(count, tag + round), *in = blank(count);
    MPI_Sendrecv(out, count, MPI_INT, next, tag, in, count, MPI_INT, previous, tag, WORLD, MPI_STATUS_IGNORE);
    CONSUME(in, count, tag + round);
    free(out);
  }
  return NULL;
}

TEST(many_more_threads_than_cores) {
  pthread_t threads[THREADS];
  for (intptr_t i = 0; i < THREADS; i++) pthread_create(&threads[i], NULL, converse, (void *)i);
  for (int i = 0; i < THREADS; i++) pthread_join(threads[i], NULL);
}

TEST(the_limits_hold_and_input_past_them_is_refused) {
  MPI_Status status;
  MPI_Datatype nested = MPI_INT, deeper;
  int value = 0, depth = 0, code;
  forgive();
  MPI_Sendrecv_replace(&value, 1, MPI_INT, next, INT_MAX, previous, INT_MAX, WORLD, &status);
  CHECK_EQ(status.MPI_TAG, INT_MAX);
  REFUSED(MPI_Send(&value, 1, MPI_INT, next, -7, WORLD), MPI_ERR_TAG, "-7");
  REFUSED(MPI_Send_c(&value, (MPI_Count)1 << 61, MPI_INT, next, 0, WORLD), MPI_ERR_COUNT,
          "2305843009213693952");
  while ((code = MPI_Type_create_struct(2, (int[]){1, 1}, (MPI_Aint[]){0, 16L * depth + 8},
                                        (MPI_Datatype[]){nested, MPI_CHAR}, &deeper)) == MPI_SUCCESS)
    nested = deeper, CHECK(++depth <= 1024);
  check_refusal(__LINE__, code, MPI_ERR_TYPE, "MPI_Type_create_struct", "1024");
}
