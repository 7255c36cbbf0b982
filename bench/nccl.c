/* Times ncclAllReduce on floats, in calls back to back and in a replayed graph. Its argument is the number of ranks. */
#include "../tests/nccl/ranks.h"

enum { LONGEST = 256 << 20 };
static void *data;

static void calls(size_t bytes, int count) {
  while (count--) NCCL(ncclAllReduce(data, data, bytes / 4, ncclFloat, ncclMax, comm, stream));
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

static void program(void) {
  float mark = rank;
  data = gpu_alloc(LONGEST);
  for (size_t *bytes = (size_t[]){8, 1000, 24000, 360000, 1100000, 9000000, 64 << 20, LONGEST, 0}; *bytes; bytes++) {
    int count = *bytes < 100000 ? 100 : *bytes < 10000000 ? 20 : 4;
    char *last = (char *)data + *bytes - 4;
    copy(last, &(float){rank}, 4);
    begin_capture();
    calls(*bytes, count);
    void *graph = end_capture();
    double plain = measure(*bytes, count, NULL), replayed = measure(*bytes, count, graph);
    copy(&mark, last, 4);
    REQUIRE(mark == size - 1);
    if (rank == 0) printf("%9zu %9.1f %9.1f\n", *bytes, plain, replayed);
  }
}

int main(int count, char **arguments) {
  printf("%9s %9s %9s\n", "bytes", "calls", "graph");
  fflush(stdout);
  return run_ranks(count > 1 ? atoi(arguments[1]) : 2, program);
}
