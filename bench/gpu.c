/* Times send, exchange and allreduce on GPU buffers, on any CUDA-aware MPI.
 *
 * Prints "case mode ranks bytes microseconds", the median over calls of the slowest rank's time.
 * In mode "repeat" calls follow each other directly. In mode "written" every rank first rewrites its
 * buffer on the GPU, as a program's kernels would; that is not timed. Every result is checked.
 *
 * The cases that start with "floor" use no MPI: each rank that would receive makes one copy within the
 * GPU and waits for it, which is one launch and the least memory traffic that the operation needs. */
#include <mpi.h>

#include "../tests/gpu/driver.h"

enum { MOST_CALLS = 400, FEWEST_CALLS = 7, WARM_CALLS = 4 };
static const double SECONDS_PER_CASE = 0.02;
static const size_t SIZES[] = {8, 1000, 24000, 360000, 1100000, 9000000, 64 << 20};

static int rank, ranks;
static float *mine, *result, *host;
static void *stream;

static float value_of(int of) { return 1.25f + (float)of; }

/* Half a round trip, within each pair of ranks. */
static void ping_pong(int count) {
  if (rank % 2 == 0) MPI_Send(mine, count, MPI_FLOAT, rank ^ 1, 0, MPI_COMM_WORLD);
  MPI_Recv(result, count, MPI_FLOAT, rank ^ 1, 0, MPI_COMM_WORLD, MPI_STATUS_IGNORE);
  if (rank % 2 == 1) MPI_Send(mine, count, MPI_FLOAT, rank ^ 1, 0, MPI_COMM_WORLD);
}

static void ring(int count) {
  MPI_Sendrecv(mine, count, MPI_FLOAT, (rank + 1) % ranks, 0, result, count, MPI_FLOAT,
               (rank + ranks - 1) % ranks, 0, MPI_COMM_WORLD, MPI_STATUS_IGNORE);
}

static void allreduce(int count) { MPI_Allreduce(mine, result, count, MPI_FLOAT, MPI_SUM, MPI_COMM_WORLD); }

static void copy(int count) {
  CUDA(cuMemcpyDtoDAsync_v2, result, mine, count * sizeof(float), stream);
  CUDA(cuStreamSynchronize, stream);
}

static void copy_in_pairs(int count) {
  if (rank % 2) copy(count);
}

static void fill(float *buffer, float value, size_t count) {
  union {
    float value;
    unsigned bits;
  } word = {value};
  CUDA(cuMemsetD32_v2, buffer, word.bits, count);
  CUDA(cuStreamSynchronize, NULL);
}

static int ascending(const void *left, const void *right) {
  return (*(const double *)left > *(const double *)right) - (*(const double *)left < *(const double *)right);
}

/* The median time of `calls` calls, in seconds; every rank gets the same. */
static double median(void (*call)(int), int count, int written, int calls) {
  double times[MOST_CALLS];
  MPI_Barrier(MPI_COMM_WORLD);
  for (int i = 0; i < calls; i++) {
    if (written) {
      fill(mine, value_of(rank), count);
      MPI_Barrier(MPI_COMM_WORLD);
    }
    double start = MPI_Wtime();
    call(count);
    times[i] = MPI_Wtime() - start;
    if (written) MPI_Barrier(MPI_COMM_WORLD);
  }
  MPI_Allreduce(MPI_IN_PLACE, times, calls, MPI_DOUBLE, MPI_MAX, MPI_COMM_WORLD);
  qsort(times, calls, sizeof *times, ascending);
  return times[calls / 2];
}

static void measure(const char *name, void (*call)(int), int messages, float expected) {
  for (int written = 0; written < 2; written++) {
    for (size_t size = 0; size < sizeof SIZES / sizeof *SIZES; size++) {
      int count = SIZES[size] / sizeof(float);
      fill(mine, value_of(rank), count);
      fill(result, -1, count);
      double calls = SECONDS_PER_CASE / median(call, count, written, WARM_CALLS);
      calls = calls > MOST_CALLS ? MOST_CALLS : calls < FEWEST_CALLS ? FEWEST_CALLS : calls;
      double seconds = median(call, count, written, (int)calls) / messages;
      gpu_copy(host, result, SIZES[size]);
      for (int i = 0; i < count; i++) {
        if (host[i] == expected) continue;
        fprintf(stderr, "%s of %zu bytes: item %d is %g, not %g\n", name, SIZES[size], i, host[i], expected);
        MPI_Abort(MPI_COMM_WORLD, 1);
      }
      if (rank == 0)
        printf("%s %s %d %zu %.2f\n", name, written ? "written" : "repeat", ranks, SIZES[size],
               seconds * 1e6);
    }
  }
}

int main(int argc, char **argv) {
  if (!gpu_start()) {
    fputs("this benchmark needs an NVIDIA GPU\n", stderr);
    return 1;
  }
  MPI_Init(&argc, &argv);
  MPI_Comm_rank(MPI_COMM_WORLD, &rank);
  MPI_Comm_size(MPI_COMM_WORLD, &ranks);
  if (ranks % 2) {
    fputs("this benchmark needs an even number of ranks\n", stderr);
    MPI_Abort(MPI_COMM_WORLD, 1);
  }
  size_t largest = SIZES[sizeof SIZES / sizeof *SIZES - 1];
  mine = gpu_alloc(largest);
  result = gpu_alloc(largest);
  host = malloc(largest);
  CUDA(cuStreamCreate, &stream, 1);
  float sum = 0;
  for (int of = 0; of < ranks; of++) sum += value_of(of);

  measure("send", ping_pong, 2, value_of(rank ^ 1));
  measure("exchange", ring, 1, value_of((rank + ranks - 1) % ranks));
  measure("allreduce", allreduce, 1, sum);
  measure("floor-send", copy_in_pairs, 1, rank % 2 ? value_of(rank) : -1);
  measure("floor-all", copy, 1, value_of(rank));

  MPI_Finalize();
  return 0;
}
