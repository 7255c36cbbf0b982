/* Prints how many ranks share rank 0's node, how many parts of a window it maps, and its TCP listeners. */
#include <mpi.h>
#include <stdio.h>
#include <sys/socket.h>

static int listeners(void) {
  int count = 0;
  for (int descriptor = 0; descriptor < 1024; descriptor++) {
    int listens = 0, family = AF_UNIX;
    socklen_t length = sizeof(int);
    getsockopt(descriptor, SOL_SOCKET, SO_ACCEPTCONN, &listens, &length);
    getsockopt(descriptor, SOL_SOCKET, SO_DOMAIN, &family, &length);
    count += listens && family != AF_UNIX;
  }
  return count;
}

int main(int argc, char **argv) {
  int rank, size, neighbours, mapped = 0, *own;
  MPI_Comm node;
  MPI_Win window;
  MPI_Init(&argc, &argv);
  MPI_Comm_rank(MPI_COMM_WORLD, &rank);
  MPI_Comm_size(MPI_COMM_WORLD, &size);
  MPI_Comm_split_type(MPI_COMM_WORLD, MPI_COMM_TYPE_SHARED, 0, MPI_INFO_NULL, &node);
  MPI_Comm_size(node, &neighbours);
  MPI_Win_allocate(sizeof(int), sizeof(int), MPI_INFO_NULL, MPI_COMM_WORLD, &own, &window);
  *own = 100 + rank;
  MPI_Win_fence(0, window);
  for (int other = 0; other < size; other++) {
    int unit, *theirs;
    MPI_Aint length;
    MPI_Win_shared_query(window, other, &length, &unit, &theirs);
    mapped += length != 0 && *theirs == 100 + other;
  }
  MPI_Win_free(&window);
  if (rank == 0) printf("%d on this node, %d mapped, %d listening\n", neighbours, mapped, listeners());
  MPI_Finalize();
}
