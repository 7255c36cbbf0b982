/* Erroneous programs, each of which must end the job and say why. The runner checks what is said. */
#include "../check.h"

TEST(broadcast_meets_allreduce) {
  int value = 1;
  if (rank == 0) MPI_Bcast(&value, 1, MPI_INT, 0, WORLD);
  else MPI_Allreduce(MPI_IN_PLACE, &value, 1, MPI_INT, MPI_SUM, WORLD), FAIL("got the sum %d", value);
}

TEST(two_roots_and_no_later_collective) {
  int value = 1;
  MPI_Bcast(&value, 1, MPI_INT, rank, WORLD);
  MPI_Finalize();
  exit(0);
}

TEST(all_receive_before_they_send) { MPI_Recv(&(int){0}, 1, MPI_INT, next, 7, WORLD, MPI_STATUS_IGNORE); }

/* Ranks 0 and 1 hold each other up on a communicator of their own, and the rest wait for them. */
TEST(long_sends_in_both_directions) {
  MPI_Comm pair;
  MPI_Comm_split(WORLD, rank / 2, 0, &pair), MPI_Comm_set_name(pair, "the pair");
  if (rank < 2) MPI_Send(blank(1 << 20), 1 << 20, MPI_INT, 1 - rank, 3, pair);
}

TEST(a_probe_for_the_wrong_tag) {
  if (rank == 0) MPI_Send(&rank, 1, MPI_INT, 1, 4, WORLD), MPI_Finalize();
  else MPI_Probe(MPI_ANY_SOURCE, 5, WORLD, MPI_STATUS_IGNORE);
}

TEST(a_wait_for_itself) {
  MPI_Request request;
  MPI_Irecv(&(int){0}, 1, MPI_INT, 0, MPI_ANY_TAG, MPI_COMM_SELF, &request);
  MPI_Wait(&request, MPI_STATUS_IGNORE);
}
