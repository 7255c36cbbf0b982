/* Times ncclAllReduce on floats, in calls back to back and in a replayed graph. Its argument is the number of ranks.
 * The floor is a graph of as many kernels that copy 8 bytes and wait for nobody, on every rank at once. */
#include "../tests/nccl/ranks.h"

enum { LONGEST = 256 << 20 };
static void *data;

static void calls(size_t bytes, int count) {
  while (count--) NCCL(ncclAllReduce(data, data, bytes / 4, ncclFloat, ncclSum, comm, stream));
}

static int ascending(const void *a, const void *b) { return *(double *)a > *(double *)b ? 1 : -1; }

/* The median of five batches, in microseconds a call. */
static double measure(size_t bytes, int count, void *graph) {
  double times[5];
  for (int round = 0; round < 5; round++) {
    calls(4, 1);
    finish();
    double start = now();
    if (graph) CUDA(cuGraphLaunch, graph, stream);
    else calls(bytes, count);
    finish();
    times[round] = (now() - start) * 1e6 / count;
  }
  qsort(times, 5, sizeof *times, ascending);
  return times[2];
}

static void report(const char *name, size_t bytes, double microseconds) {
  if (rank == 0) printf("result nccl-%s %zu any %.2f\n", name, bytes, microseconds), fflush(stdout);
}

static void floor_of_graphs(void) {
  ncclComm_t alone;
  NCCL(ncclCommSplit(comm, rank, 0, &alone, NULL));
  begin_capture();
  for (int i = 0; i < 100; i++) NCCL(ncclAllReduce(data, (char *)data + 256, 2, ncclFloat, ncclSum, alone, stream));
  report("floor-graph", 8, measure(8, 100, end_capture()));
  NCCL(ncclCommDestroy(alone));
}

static void program(void) {
  data = gpu_alloc(LONGEST);
  for (size_t *bytes = (size_t[]){8, 1000, 24000, 360000, 1100000, 9000000, 64 << 20, LONGEST, 0}; *bytes; bytes++) {
    int count = *bytes < 100000 ? 100 : *bytes < 10000000 ? 20 : 4;
    float mark = 1, *last = (float *)data + *bytes / 4 - 1;
    CUDA(cuMemsetD8Async, data, 0, *bytes, stream);
    begin_capture();
    calls(*bytes, count);
    void *graph = end_capture();
    report("allreduce", *bytes, measure(*bytes, count, NULL));
    report("allreduce-graph", *bytes, measure(*bytes, count, graph));
    copy(last, &mark, 4);
    calls(*bytes, 1);
    copy(&mark, last, 4);
    REQUIRE(mark == size);
  }
  floor_of_graphs();
}

int main(int count, char **arguments) { return run_ranks(count > 1 ? atoi(arguments[1]) : 2, program); }
