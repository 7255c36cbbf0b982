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
    int *words = (int *)nvshmem_calloc(5, sizeof(int));
    uint64_t *signal = (uint64_t *)nvshmem_calloc(1, sizeof(uint64_t));
    void *arguments[] = {&words, &signal};
    CUmodule module;
    CUfunction visit;
    CHECK(!cuModuleLoad(&module, MODULE) && !nvshmemx_cumodule_init(module) &&
          !cuModuleGetFunction(&visit, module, "visit"));
    CHECK(!cuLaunchKernel(visit, 1, 1, 1, 64, 1, 1, 0, 0, arguments, NULL) && !cuCtxSynchronize());
    CHECK(nvshmem_int_g(words + 3, rank) == size * (size - 1) / 2);
    CHECK(!nvshmemx_cumodule_finalize(module));
  }
#endif
  nvshmem_finalize();
  CHECK(nvshmemx_init_status() == NVSHMEM_STATUS_NOT_INITIALIZED);
}

/* Each rank's number goes one step round the ring by each interface in turn, while a kernel waits for it. */
static void use_all_three(int rank, int size) {
  static int from_shmem = -1;
  int next = (rank + 1) % size, previous = (rank + size - 1) % size, from_mpi = -1;
#ifdef MODULE
  int *words = (int *)nvshmem_calloc(4, sizeof(int)), held[4];
  uint64_t *signal = (uint64_t *)nvshmem_calloc(1, sizeof(uint64_t));
  void *arguments[] = {&words, &signal};
  CUlibrary library;
  CUkernel kernel;
  CUstream stream;
  MPI_Win win;
  CHECK(!cuLibraryLoadFromFile(&library, MODULE, NULL, NULL, 0, NULL, NULL, 0) &&
        !nvshmemx_culibrary_init(library) && !cuLibraryGetKernel(&kernel, library, "double_and_pass_on"));
  CHECK(!cuStreamCreate(&stream, CU_STREAM_NON_BLOCKING) &&
        !cuLaunchKernel((CUfunction)kernel, 1, 1, 1, 1, 1, 1, 0, stream, arguments, NULL));
#endif
  MPI_Sendrecv(&rank, 1, MPI_INT, next, 0, &from_mpi, 1, MPI_INT, previous, 0, MPI_COMM_WORLD,
               MPI_STATUS_IGNORE);
  shmem_int_p(&from_shmem, from_mpi, next);
  shmem_barrier_all();
  CHECK(from_shmem == (rank + 2 * size - 2) % size);
#ifdef MODULE
  nvshmem_int_put_signal(words, &from_shmem, 1, signal, 1, NVSHMEM_SIGNAL_SET, next);
  CHECK(!cuStreamSynchronize(stream));
  /* To MPI the heap is GPU memory like any other. */
  MPI_Allreduce(words + 1, words + 2, 1, MPI_INT, MPI_SUM, MPI_COMM_WORLD);
  MPI_Win_create(words + 3, sizeof(int), 1, MPI_INFO_NULL, MPI_COMM_WORLD, &win);
  MPI_Win_fence(0, win);
  MPI_Put(words + 1, 1, MPI_INT, next, 0, 1, MPI_INT, win);
  MPI_Win_fence(0, win);
  MPI_Win_free(&win);
  nvshmem_int_get(held, words, 4, rank);
  CHECK(held[1] == (rank + 4 * size - 4) % size * 2 && held[2] == size * (size - 1));
  CHECK(held[3] == (rank + 5 * size - 5) % size * 2);
  CHECK(!nvshmemx_culibrary_finalize(library) && !cuLibraryUnload(library) && !cuStreamDestroy(stream));
#endif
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
  CHECK(nvshmemx_init_attr(NVSHMEMX_INIT_WITH_SHMEM, &attributes) == 0);
  use_all_three(rank, size);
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
