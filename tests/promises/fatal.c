/* Each of these ends the job from rank 1, while the others wait. The runner checks what is said. */
#include "../check.h"

#include <signal.h>

TEST(bad_rank) {
  if (rank == 1) MPI_Send(&rank, 1, MPI_INT, 99, 0, WORLD);
}

TEST(truncation) {
  int data[3] = {0};
  if (rank == 0) MPI_Send(data, 3, MPI_INT, 1, 0, WORLD);
  if (rank == 1) MPI_Recv(data, 2, MPI_INT, 0, 0, WORLD, MPI_STATUS_IGNORE);
}

TEST(aborted) {
  if (rank == 1) MPI_Abort(WORLD, 42);
}

TEST(killed) {
  if (rank == 1) raise(SIGKILL);
}

TEST(no_finalize) {
  if (rank == 1) exit(0);
}
