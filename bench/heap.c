/* What the shared heap costs a program's own computation. Run it with and without --shared-heap:
 *
 *   mpicc -O2 bench/heap.c -o heap && weft bench --program ./heap --shared-heap --against mpiexec */
#include <mpi.h>
#include <stdint.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/wait.h>
#include <unistd.h>

enum { LARGE = 256 << 20, WORDS = LARGE / 8, READS = 1 << 20, SAMPLES = 3 };

static int rank;
static uint64_t *data;
static volatile uint64_t sink;

/* Keeps the compiler from reasoning about a block. */
static void *opaque(void *block) {
  __asm__ volatile("" : "+r"(block) : : "memory");
  return block;
}

static void allocate(long bytes) {
  for (int i = 0; i < 1000; i++) free(opaque(malloc(bytes)));
}

static void touch(long bytes) { free(opaque(memset(opaque(malloc(bytes)), 1, bytes))); }

static void stream(long bytes) {
  for (long i = 0; i < bytes / 8; i++) data[i] += i;
}

static void scatter(long bytes) {
  uint64_t sum = 0;
  for (uint64_t i = 0; i < READS; i++) sum += data[i * 0x9e3779b97f4a7c15 >> 39 & (WORDS - 1)];
  sink = sum;
}

static void start_child(long bytes) {
  if (fork() == 0) _exit(0);
  wait(NULL);
}

static void measure(const char *name, void run(long), long bytes) {
  double best = 1e9;
  for (int sample = 0; sample < SAMPLES; sample++) {
    double start = MPI_Wtime();
    run(bytes);
    double took = MPI_Wtime() - start;
    if (took < best) best = took;
  }
  if (rank == 0) printf("result %s %ld any %.1f\n", name, bytes, best * 1e6);
}

static void fill(int advice) {
  free(data);
  data = aligned_alloc(2 << 20, LARGE);
  madvise(data, LARGE, advice);
  memset(data, 1, LARGE);
}

int main(int argc, char **argv) {
  MPI_Init(&argc, &argv);
  MPI_Comm_rank(MPI_COMM_WORLD, &rank);
  measure("1000-mallocs", allocate, 64);
  measure("1000-mallocs", allocate, 1 << 20);
  measure("first-touch", touch, LARGE);
  fill(MADV_NORMAL);
  measure("stream", stream, LARGE);
  measure("random-reads", scatter, LARGE);
  measure("fork", start_child, LARGE);
  fill(MADV_HUGEPAGE);
  measure("random-reads-huge", scatter, LARGE);
  MPI_Finalize();
}
