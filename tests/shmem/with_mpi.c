/* MPI and OpenSHMEM in one process. With an argument, OpenSHMEM starts first and ends last. */
#include <assert.h>
#include <mpi.h>
#include <pshmem.h>
#include <stdio.h>

static int intercepted, word;

void shmem_int_p(int *dest, int value, int pe) { intercepted++, pshmem_int_p(dest, value, pe); }

int main(int argc, char **argv) {
  int rank, ranks, sum;
  if (argc > 1) shmem_init();
  MPI_Init(&argc, &argv);
  shmem_init();
  MPI_Comm_rank(MPI_COMM_WORLD, &rank), MPI_Comm_size(MPI_COMM_WORLD, &ranks);
  assert(rank == shmem_my_pe() && ranks == shmem_n_pes());

  /* PE 1 serves the put while it waits inside MPI_Recv. */
  if (ranks > 1 && rank == 0)
    shmem_int_p(&word, 7, 1), shmem_quiet(), MPI_Send(&rank, 1, MPI_INT, 1, 0, MPI_COMM_WORLD);
  if (rank == 1) MPI_Recv(&sum, 1, MPI_INT, 0, 0, MPI_COMM_WORLD, MPI_STATUS_IGNORE), assert(word == 7);
  assert(intercepted == (ranks > 1 && rank == 0));

  int *block = shmem_malloc(sizeof(int));
  *block = rank + 1;
  MPI_Allreduce(block, &sum, 1, MPI_INT, MPI_SUM, MPI_COMM_WORLD);
  shmem_int_sum_reduce(SHMEM_TEAM_WORLD, block, block, 1);
  assert(sum == *block && sum == ranks * (ranks + 1) / 2);
  shmem_finalize();
  MPI_Barrier(MPI_COMM_WORLD);
  MPI_Finalize();
  if (argc > 1) assert(shmem_g(block, 0) == sum), shmem_finalize();
  if (rank == 0) printf("passed on %d ranks of Weft\n", ranks);
  return 0;
}
