/* Starts NVSHMEM in each way beside MPI and OpenSHMEM, from plain C. Built with MODULE, a path, it also runs
 * that on the GPU. */

#include <mpi.h>
#include <nvshmem.h>
#include <shmem.h>

#define CHECK(condition)                                                                                     \
  ((condition) ? 0 : (printf("line %d: %s\n", __LINE__, #condition), MPI_Abort(MPI_COMM_WORLD, 1)))

static void use(int rank, int size) {
  CHECK(nvshmem_my_pe() == rank && nvshmem_n_pes() == size);
  CHECK(nvshmem_team_translate_pe(NVSHMEMX_TEAM_NODE, nvshmem_team_my_pe(NVSHMEMX_TEAM_NODE),
                                  NVSHMEM_TEAM_WORLD) == rank);
  CHECK(nvshmemx_init_status() != NVSHMEM_STATUS_NOT_INITIALIZED);
#ifdef MODULE
  {
    int *words = (int *)nvshmem_calloc(5, sizeof(int)), total = 0;
    uint64_t *signal = (uint64_t *)nvshmem_calloc(1, sizeof(uint64_t));
    void *arguments[] = {&words, &signal};
    CUmodule module;
    CUfunction visit;
    CHECK(!cuModuleLoad(&module, MODULE) && !nvshmemx_cumodule_init(module) &&
          !cuModuleGetFunction(&visit, module, "visit"));
    CHECK(!cuLaunchKernel(visit, 1, 1, 1, 64, 1, 1, 0, 0, arguments, NULL) && !cuCtxSynchronize());
    CHECK(nvshmem_int_g(words + 3, rank) == size * (size - 1) / 2);
    /* The heap is a GPU buffer like any other to MPI. */
    MPI_Sendrecv(words + 3, 1, MPI_INT, 0, 0, &total, 1, MPI_INT, 0, 0, MPI_COMM_SELF, MPI_STATUS_IGNORE);
    CHECK(total == size * (size - 1) / 2 && !nvshmemx_cumodule_finalize(module));
  }
#endif
  nvshmem_finalize();
  CHECK(nvshmemx_init_status() == NVSHMEM_STATUS_NOT_INITIALIZED);
}

int main(int count, char **arguments) {
  nvshmemx_init_attr_t attributes = NVSHMEMX_INIT_ATTR_INITIALIZER;
  nvshmemx_uniqueid_t id = NVSHMEMX_UNIQUEID_INITIALIZER;
  nvshmemx_team_uniqueid_t unbuilt;
  MPI_Comm part;
  int rank, size, part_rank, part_size;
  MPI_Init(&count, &arguments);
  MPI_Comm_rank(MPI_COMM_WORLD, &rank);
  MPI_Comm_size(MPI_COMM_WORLD, &size);

  nvshmem_init();
  CHECK(nvshmemx_team_get_uniqueid(&unbuilt) == NVSHMEMX_ERROR_NOT_SUPPORTED);
  use(rank, size);

  shmem_init();
  static int neighbour = -1;
  CHECK(nvshmemx_init_attr(NVSHMEMX_INIT_WITH_SHMEM, &attributes) == 0);
  shmem_int_p(&neighbour, rank, (rank + 1) % size);
  shmem_barrier_all();
  CHECK(neighbour == (rank + size - 1) % size);
  use(rank, size);
  shmem_finalize();

  MPI_Comm_split(MPI_COMM_WORLD, rank % 2, -rank, &part);
  MPI_Comm_rank(part, &part_rank);
  MPI_Comm_size(part, &part_size);
  attributes.mpi_comm = &part;
  CHECK(nvshmemx_init_attr(NVSHMEMX_INIT_WITH_MPI_COMM, &attributes) == 0);
  use(part_rank, part_size);

  if (rank == 0) CHECK(nvshmemx_get_uniqueid(&id) == 0);
  MPI_Bcast(&id, sizeof id, MPI_BYTE, 0, MPI_COMM_WORLD);
  nvshmemx_set_attr_uniqueid_args(size - 1 - rank, size, &id, &attributes);
  CHECK(nvshmemx_init_attr(NVSHMEMX_INIT_WITH_UNIQUEID, &attributes) == 0);
  use(size - 1 - rank, size);
  return MPI_Finalize();
}
