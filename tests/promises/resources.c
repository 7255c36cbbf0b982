/* Memory stays bounded, and waiting is free. */
#include "../check.h"

#include <sys/resource.h>
#include <time.h>
#include <unistd.h>

static long peak_mib(void) {
  struct rusage usage;
  getrusage(RUSAGE_SELF, &usage);
  return usage.ru_maxrss >> 10;
}

TEST(objects_that_are_freed_cost_nothing) {
  long before = 0;
  for (int round = 0; round < 20000; round++) {
    int out[3] = {round}, in[3];
    MPI_Comm comm;
    MPI_Datatype type;
    MPI_Request requests[2];
    if (round == 2000) before = peak_mib();
    MPI_Comm_dup(WORLD, &comm);
    MPI_Type_vector(2, 1, 2, MPI_INT, &type);
    MPI_Irecv(in, 1, committed(&type), previous, round, comm, &requests[0]);
    MPI_Ibarrier(comm, &requests[1]);
    MPI_Send(out, 1, type, next, round, comm);
    MPI_Type_free(&type), MPI_Comm_free(&comm);
    MPI_Waitall(2, requests, MPI_STATUSES_IGNORE);
    CHECK_EQ(in[0], round);
  }
  CHECK(peak_mib() - before <= 2);
}

TEST(a_flood_holds_up_its_sender) {
  enum { MESSAGES = 100000, WORDS = 1000, FLOOD = 0, OTHER = 1 };
  int data[WORDS] = {0}, found = 0;
  for (double start = MPI_Wtime(); rank == 0 && !found && MPI_Wtime() - start < 1;)
    MPI_Iprobe(MPI_ANY_SOURCE, OTHER, WORLD, &found, MPI_STATUS_IGNORE);
  for (int message = 0; message < MESSAGES && rank < 2; message++) {
    data[WORDS - 1] = rank == 1 ? message : BLANK;
    if (rank == 1) MPI_Send(data, WORDS, MPI_INT, 0, FLOOD, WORLD);
    else MPI_Recv(data, WORDS, MPI_INT, 1, FLOOD, WORLD, MPI_STATUS_IGNORE);
    CHECK_EQ(data[WORDS - 1], message);
  }
  CHECK(!found && peak_mib() < 128);
}

TEST(a_waiting_rank_sleeps) {
  clock_t start = clock();
  if (rank == 0) usleep(500000);
  MPI_Barrier(WORLD);
  CHECK(clock() - start < CLOCKS_PER_SEC / 4);
}
