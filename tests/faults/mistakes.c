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
