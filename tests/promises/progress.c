/* Nonblocking operations advance while a rank is outside the library.
 *
 * Rank 0 starts an operation and then stays away until rank 1 has finished its part and says so with a
 * signal. Without progress that never happens, so the tests need no clock. */
#include "../check.h"

#include <signal.h>
#include <unistd.h>

enum { SMALL = 3, LARGE = 2000003 };

static volatile sig_atomic_t released;
static int absent_process;

static void release(int number) { released = 1; }

static void prepare(void) {
  released = 0;
  signal(SIGUSR1, release);
  absent_process = getpid();
  MPI_Bcast(&absent_process, 1, MPI_INT, 0, WORLD);
}

static void finish(int count, MPI_Request *requests) {
  while (rank == 0 && !released) usleep(1000);
  MPI_Waitall(count, requests, MPI_STATUSES_IGNORE);
  if (rank == 1) kill(absent_process, SIGUSR1);
}

/* Rank 1 comes late, so that nothing can have happened inside rank 0's call. */
#define EACH_SIZE(count)                                                                                     \
  for (int count = SMALL; count <= LARGE && (prepare(), usleep(rank == 1 ? 20000 : 0), 1);                   \
       count += LARGE - SMALL)

TEST(sends_and_receives) {
  MPI_Datatype spaced;
  MPI_Type_create_resized(MPI_INT, 0, 2 * sizeof(int), &spaced);
  MPI_Type_commit(&spaced);
  for (int sender = 0; sender < 2; sender++)
    for (int step = 1; step <= 2; step++)
      EACH_SIZE(count) {
        int *data = rank == sender ? filled(count * step, 0) : blank(count * step);
        MPI_Datatype type = step == 2 ? spaced : MPI_INT;
        MPI_Request request = MPI_REQUEST_NULL;
        if (rank == sender) MPI_Issend(data, count, type, 1 - sender, 0, WORLD, &request);
        if (rank == 1 - sender) MPI_Irecv(data, count, type, sender, 0, WORLD, &request);
        finish(1, &request);
        if (rank == 1 - sender) CHECK_EACH(data, count * step, i % step ? BLANK : pattern(0, i));
        free(data);
      }
  MPI_Type_free(&spaced);
}

TEST(more_small_sends_than_a_link_holds) {
  enum { MESSAGES = 20000 };
  static MPI_Request requests[MESSAGES];
  int *data = rank == 0 ? filled(MESSAGES * 100, 0) : blank(MESSAGES * 100);
  prepare();
  if (rank == 1) usleep(50000);
  for (int i = 0; i < MESSAGES && rank < 2; i++)
    if (rank == 0) MPI_Isend(data + 100 * i, 100, MPI_INT, 1, 0, WORLD, &requests[i]);
    else MPI_Irecv(data + 100 * i, 100, MPI_INT, 0, 0, WORLD, &requests[i]);
  finish(rank < 2 ? MESSAGES : 0, requests);
  CONSUME(data, rank < 2 ? MESSAGES * 100 : 0, 0);
}

TEST(collectives) {
  EACH_SIZE(count) {
    int *sums = filled(count, rank), *copy = filled(count, rank);
    MPI_Request requests[3];
    MPI_Iallreduce(MPI_IN_PLACE, sums, count, MPI_INT, MPI_SUM, WORLD, &requests[0]);
    MPI_Ibcast(copy, count, MPI_INT, ranks - 1, WORLD, &requests[1]);
    MPI_Ibarrier(WORLD, &requests[2]);
    finish(3, requests);
    CHECK_EACH(sums, count, pattern_sum(ranks, i));
    CONSUME(copy, count, ranks - 1);
    free(sums);
  }
}
