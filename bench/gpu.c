/* Times messages and collectives on GPU buffers, on any CUDA-aware MPI. An argument picks the cases whose names have it.
 *
 * Prints "result gpu-CASE BYTES any MICROSECONDS", the median over calls of the slowest rank's time. BYTES is a
 * rank's longest buffer. Before each call every rank rewrites its input on the GPU, as a program's kernels would;
 * that is not timed. Both ends of every block of the result are checked.
 *
 * "gpu-floor-CASE" uses no MPI: one rank makes one copy within the GPU, with the least memory traffic that the
 * case needs on all ranks together, and waits for it. */
#include <mpi.h>
#include <string.h>

#include "../tests/gpu/driver.h"

#define WORLD MPI_COMM_WORLD

enum { MOST_CALLS = 200, FEWEST_CALLS = 3, WARM_CALLS = 20, LARGEST = 256 << 20, PAGE = 2 << 20 };
static const double SECONDS_PER_CASE = 0.01;
/* A case stops at the size whose calls take longer than this. */
static const double SLOWEST = 0.02;
static const size_t SIZES[] = {8, 24000, 1100000, 9000000, 64 << 20, LARGEST, 0};

static int rank, ranks, count, block;
static float *mine, *result;
static char *spare;
static size_t floor_bytes;
static void *stream;
static MPI_Win windows[] = {MPI_WIN_NULL, MPI_WIN_NULL};

static float value_of(int of) { return 1.25f + (float)of; }
static float sum_to(int end) { return end ? sum_to(end - 1) + value_of(end - 1) : 0; }

/* A round trip within each pair of ranks. */
static void ping_pong(void) {
  if (rank % 2 == 0) MPI_Send(mine, count, MPI_FLOAT, rank ^ 1, 0, WORLD);
  MPI_Recv(result, count, MPI_FLOAT, rank ^ 1, 0, WORLD, MPI_STATUS_IGNORE);
  if (rank % 2 == 1) MPI_Send(mine, count, MPI_FLOAT, rank ^ 1, 0, WORLD);
}

static void ring(void) {
  MPI_Sendrecv(mine, count, MPI_FLOAT, (rank + 1) % ranks, 0, result, count, MPI_FLOAT, (rank + ranks - 1) % ranks,
               0, WORLD, MPI_STATUS_IGNORE);
}

static void bcast(void) { MPI_Bcast(rank ? result : mine, count, MPI_FLOAT, 0, WORLD); }
static void gather(void) { MPI_Gather(mine, block, MPI_FLOAT, result, block, MPI_FLOAT, 0, WORLD); }
static void scatter(void) { MPI_Scatter(mine, block, MPI_FLOAT, result, block, MPI_FLOAT, 0, WORLD); }
static void allgather(void) { MPI_Allgather(mine, block, MPI_FLOAT, result, block, MPI_FLOAT, WORLD); }
static void alltoall(void) { MPI_Alltoall(mine, block, MPI_FLOAT, result, block, MPI_FLOAT, WORLD); }
static void reduce(void) { MPI_Reduce(mine, result, count, MPI_FLOAT, MPI_SUM, 0, WORLD); }
static void allreduce(void) { MPI_Allreduce(mine, result, count, MPI_FLOAT, MPI_SUM, WORLD); }
static void unaligned(void) { MPI_Allreduce(mine + 1, result, count, MPI_FLOAT, MPI_SUM, WORLD); }
static void maximum(void) { MPI_Allreduce(mine, result, count, MPI_FLOAT, MPI_MAX, WORLD); }
static void reduce_scatter(void) { MPI_Reduce_scatter_block(mine, result, block, MPI_FLOAT, MPI_SUM, WORLD); }
static void scan(void) { MPI_Scan(mine, result, count, MPI_FLOAT, MPI_SUM, WORLD); }

/* Opened on first use, so that a library which cannot expose GPU memory still runs the other cases. */
static MPI_Win window_on(float *buffer) {
  MPI_Win *win = &windows[buffer == result];
  if (*win != MPI_WIN_NULL) return *win;
  MPI_Win_create(buffer, LARGEST, sizeof(float), MPI_INFO_NULL, WORLD, win);
  MPI_Win_lock_all(0, *win);
  return *win;
}

static void put(void) {
  MPI_Win win = window_on(result);
  if (rank % 2 == 0) MPI_Put(mine, count, MPI_FLOAT, rank + 1, 0, count, MPI_FLOAT, win), MPI_Win_flush(rank + 1, win);
}

static void get(void) {
  MPI_Win win = window_on(mine);
  if (rank % 2) MPI_Get(result, count, MPI_FLOAT, rank - 1, 0, count, MPI_FLOAT, win), MPI_Win_flush(rank - 1, win);
}

static void bare_copy(void) {
  if (rank != 0) return;
  CUDA(cuMemcpyDtoDAsync_v2, spare, spare + (size_t)ranks * LARGEST, floor_bytes, stream);
  CUDA(cuStreamSynchronize, stream);
}

typedef struct {
  const char *name;
  void (*call)(void);
  int trips;
  /* The buffers that all ranks together must read and write. */
  int traffic;
  /* The result: its number of blocks, or -1 for the whole buffer; and the first block's value, or 0 for each giver's. */
  int blocks;
  float value;
} Case;

static void fill(float *buffer, float value) {
  unsigned bits;
  memcpy(&bits, &value, sizeof bits);
  CUDA(cuMemsetD32_v2, buffer, bits, (size_t)count + ranks);
  CUDA(cuStreamSynchronize, NULL);
}

static int ascending(const void *left, const void *right) {
  return (*(const double *)left > *(const double *)right) - (*(const double *)left < *(const double *)right);
}

/* The median time of `calls` calls, in seconds; every rank gets the same. */
static double median(void (*call)(void), int calls) {
  double times[MOST_CALLS];
  for (int i = 0; i < calls; i++) {
    fill(mine, value_of(rank));
    MPI_Barrier(WORLD);
    double start = MPI_Wtime();
    call();
    times[i] = MPI_Wtime() - start;
    MPI_Barrier(WORLD);
  }
  MPI_Allreduce(MPI_IN_PLACE, times, calls, MPI_DOUBLE, MPI_MAX, WORLD);
  qsort(times, calls, sizeof *times, ascending);
  return times[calls / 2];
}

static double time_boxed(void (*call)(void)) {
  median(call, 1);
  double calls = SECONDS_PER_CASE / median(call, 1);
  if (calls > MOST_CALLS / 2) median(call, WARM_CALLS);
  return median(call, calls > MOST_CALLS ? MOST_CALLS : calls < FEWEST_CALLS ? FEWEST_CALLS : (int)calls);
}

static void check(const Case *it) {
  int length = it->blocks < 0 ? count : block;
  for (int end = 0; end < 2 * abs(it->blocks); end++) {
    float got, wanted = it->value ? it->value : value_of(end / 2);
    gpu_copy(&got, result + (size_t)(end / 2) * length + end % 2 * (length - 1), sizeof got);
    if (got == wanted) continue;
    fprintf(stderr, "%s of %d floats: block %d has %g, not %g\n", it->name, count, end / 2, got, wanted);
    MPI_Abort(WORLD, 1);
  }
}

static void measure(const Case *it) {
  double seconds = 0;
  for (const size_t *size = SIZES; *size && seconds < SLOWEST; size++) {
    count = *size / sizeof(float), block = (count + ranks - 1) / ranks, floor_bytes = *size * it->traffic / 2;
    fill(result, -1);
    seconds = time_boxed(it->call) / it->trips;
    check(it);
    double floor = time_boxed(bare_copy);
    if (rank != 0) continue;
    printf("result gpu-%s %zu any %.2f\n", it->name, *size, seconds * 1e6);
    printf("result gpu-floor-%s %zu any %.2f\n", it->name, *size, floor * 1e6);
    fflush(stdout);
  }
}

int main(int argc, char **argv) {
  if (!gpu_start()) {
    fputs("this benchmark needs an NVIDIA GPU\n", stderr);
    return 1;
  }
  MPI_Init(&argc, &argv);
  MPI_Comm_rank(WORLD, &rank);
  MPI_Comm_size(WORLD, &ranks);
  if (ranks % 2) {
    fputs("this benchmark needs an even number of ranks\n", stderr);
    MPI_Abort(WORLD, 1);
  }
  mine = gpu_alloc(LARGEST + PAGE), result = gpu_alloc(LARGEST + PAGE);
  if (rank == 0) spare = gpu_alloc(2 * (size_t)ranks * LARGEST);
  CUDA(cuStreamCreate, &stream, 1);

  int is_root = rank == 0;
  const Case cases[] = {
      {"send", ping_pong, 2, ranks, -1, value_of(rank ^ 1)},
      {"exchange", ring, 1, 2 * ranks, -1, value_of((rank + ranks - 1) % ranks)},
      {"bcast", bcast, 1, ranks, -!is_root, value_of(0)},
      {"gather", gather, 1, 2, is_root * ranks, 0},
      {"scatter", scatter, 1, 2, 1, value_of(0)},
      {"allgather", allgather, 1, ranks + 1, ranks, 0},
      {"alltoall", alltoall, 1, 2 * ranks, ranks, 0},
      {"allreduce", allreduce, 1, 2 * ranks, -1, sum_to(ranks)},
      {"allreduce-unaligned", unaligned, 1, 2 * ranks, -1, sum_to(ranks)},
      {"allreduce-max", maximum, 1, 2 * ranks, -1, value_of(ranks - 1)},
      {"reduce", reduce, 1, ranks + 1, -is_root, sum_to(ranks)},
      {"reduce-scatter", reduce_scatter, 1, ranks + 1, 1, sum_to(ranks)},
      {"scan", scan, 1, 2 * ranks, -1, sum_to(rank + 1)},
      {"window-put", put, 1, ranks, -(rank % 2), value_of(rank ^ 1)},
      {"window-get", get, 1, ranks, -(rank % 2), value_of(rank ^ 1)},
  };
  for (size_t i = 0; i < sizeof cases / sizeof *cases; i++)
    if (argc < 2 || strstr(cases[i].name, argv[1])) measure(&cases[i]);

  /* The driver gives peers smaller pages for an allocation that is not a whole number of large ones. */
  mine = gpu_alloc(LARGEST + 256), result = gpu_alloc(LARGEST + 256);
  const Case ragged = {"allreduce-small-pages", allreduce, 1, 2 * ranks, -1, sum_to(ranks)};
  if (argc < 2 || strstr(ragged.name, argv[1])) measure(&ragged);
  for (int i = 0; i < 2; i++)
    if (windows[i] != MPI_WIN_NULL) MPI_Win_unlock_all(windows[i]), MPI_Win_free(&windows[i]);

  MPI_Finalize();
  return 0;
}
