/* Times an operation in short samples, and sorts them by where the two ranks ran.
 *
 * Virtual cores move between sharing a last-level cache ("near") and not ("far"), even within a run, and
 * that changes a transfer's time severalfold. So a bare hand-off of a cache line is timed before and after
 * each sample. A sample counts only if both agree on the placement. */
#pragma once

#include <fcntl.h>
#include <mpi.h>
#include <sched.h>
#include <stdatomic.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/mman.h>
#include <time.h>
#include <unistd.h>

enum { PAIRS = 15, LINES = 2 * PAIRS, FEWEST_SAMPLES = 5, MOST_SAMPLES = 4096, SPINS_BEFORE_YIELD = 1 << 16 };

static int rank, ranks;
static double budget_us = 25e3; /* for each case and size */
static double far_us = 0.15;    /* a slower hand-off is far */

/* Lines that only the two ranks of a pair map, outside MPI. Their cost depends on their address, so
 * several take turns. They lie two lines apart, out of reach of the adjacent-line prefetcher. */
static struct line {
  _Alignas(128) atomic_ulong turn;
} *lines;
static unsigned long turns;

static double now_us(void) {
  struct timespec now;
  clock_gettime(CLOCK_MONOTONIC, &now);
  return now.tv_sec * 1e6 + now.tv_nsec / 1e3;
}

static void fail(const char *what) {
  fprintf(stderr, "rank %d: %s\n", rank, what);
  MPI_Abort(MPI_COMM_WORLD, 1);
}

static void open_sampler(void) {
  MPI_Comm_rank(MPI_COMM_WORLD, &rank);
  MPI_Comm_size(MPI_COMM_WORLD, &ranks);
  if (ranks != 2) return;
  int file = rank == 0 ? memfd_create("hand-off", 0) : -1;
  char path[64];
  snprintf(path, sizeof path, "/proc/%d/fd/%d", (int)getpid(), file);
  MPI_Bcast(path, sizeof path, MPI_CHAR, 0, MPI_COMM_WORLD);
  if (rank == 1) file = open(path, O_RDWR);
  if (ftruncate(file, LINES * sizeof *lines)) fail("cannot share a page with the other rank");
  lines = mmap(NULL, LINES * sizeof *lines, PROT_READ | PROT_WRITE, MAP_SHARED, file, 0);
  if (lines == MAP_FAILED) fail("cannot map the shared page");
}

static inline void await_turn(struct line *line, unsigned long turn) {
  for (unsigned spins = 1; atomic_load_explicit(&line->turn, memory_order_acquire) < turn; spins++)
    if (spins % SPINS_BEFORE_YIELD == 0) sched_yield();
}

/* Hands one line to rank 1, which hands the next back. As in a message queue, each has one writer. */
static inline void volley(struct line pair[2]) {
  turns++;
  if (rank == 1) await_turn(&pair[0], turns);
  atomic_store_explicit(&pair[rank].turn, turns, memory_order_release);
  if (rank == 0) await_turn(&pair[1], turns);
}

/* Lets the ranks go at nearly the same time, and for a pair at the same cost on every library. */
static void align_ranks(void) {
  if (!lines) {
    MPI_Barrier(MPI_COMM_WORLD);
    return;
  }
  turns++;
  atomic_store_explicit(&lines[rank].turn, turns, memory_order_release);
  await_turn(&lines[1 - rank], turns);
}

static int ascending(const void *a, const void *b) {
  return (*(const double *)a > *(const double *)b) - (*(const double *)a < *(const double *)b);
}

static double median(double *values, int count) {
  qsort(values, count, sizeof *values, ascending);
  return (values[count / 2] + values[(count - 1) / 2]) / 2;
}

/* The time of one hand-off, one way. */
static double hand_off_us(void) {
  enum { VOLLEYS = 16 };
  double took[PAIRS];
  if (!lines) return 0;
  for (int pair = 0; pair < PAIRS; pair++) {
    volley(&lines[2 * pair]);
    double start = now_us();
    for (int i = 0; i < VOLLEYS; i++) volley(&lines[2 * pair]);
    took[pair] = (now_us() - start) / (2 * VOLLEYS);
  }
  return median(took, PAIRS);
}

/* Runs an operation `repeats` times and returns its time, which is the same number on all ranks. */
typedef double sample_fn(int repeats);

/* Prints a row for each placement that was seen. */
static void measure(const char *name, long bytes, sample_fn *sample, int fewest_repeats, int most_repeats) {
  static double took[2][MOST_SAMPLES], hand_off[2][MOST_SAMPLES];
  const double sample_us = lines ? 200 : 2000;
  int kept[2] = {0, 0}, repeats = fewest_repeats;

  /* Finding the length of a sample also warms the path up. */
  sample(repeats);
  while (repeats < most_repeats && sample(repeats) * repeats < sample_us) repeats *= 2;

  double start = now_us(), before = hand_off_us();
  for (int more = 1; more; MPI_Bcast(&more, 1, MPI_INT, 0, MPI_COMM_WORLD)) {
    double time = sample(repeats), after = hand_off_us();
    int far = after > far_us;
    if (far == (before > far_us) && rank == 0) {
      took[far][kept[far]] = time;
      hand_off[far][kept[far]++] = (before + after) / 2;
    }
    before = after;
    int total = kept[0] + kept[1];
    more = total < FEWEST_SAMPLES || (total < MOST_SAMPLES && now_us() - start < budget_us);
  }

  for (int far = 0; far < 2; far++) {
    if (kept[far] == 0) continue;
    const char *placement = !lines ? "any" : far ? "far" : "near";
    printf("%-10s %9ld %-5s %12.3f %9.3f %8d\n", name, bytes, placement, median(took[far], kept[far]),
           median(hand_off[far], kept[far]), kept[far]);
    fflush(stdout);
  }
}
