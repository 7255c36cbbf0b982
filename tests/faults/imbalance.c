/* A program whose profile is known. */
#include "../check.h"

#include <unistd.h>

TEST(the_last_rank_is_slow) {
  enum { LONG = 1000000 };
  int *data = blank(LONG);
  for (int i = 0; i < 1000 && rank < 2; i++)
    if (rank == 0) MPI_Send(data, 250, MPI_INT, 1, 0, WORLD);
    else MPI_Recv(data, 250, MPI_INT, 0, 0, WORLD, MPI_STATUS_IGNORE);
  if (rank == 0) MPI_Send(data, LONG, MPI_INT, 1, 0, WORLD);
  if (rank == 1) MPI_Recv(data, LONG, MPI_INT, 0, 0, WORLD, MPI_STATUS_IGNORE);
  if (rank == ranks - 1) sleep(1);
}
