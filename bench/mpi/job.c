/* What a job costs apart from its messages. */
#include "calls.h"

enum { ROUNDS = 4, MESSAGE_BYTES = 1000 };

/* A line of a process's memory summary, in MiB. */
static double read_summary(FILE *file, const char *format) {
  char line[256];
  double kib = 0;
  if (!file) fail("cannot read /proc/self/smaps_rollup");
  while (fgets(line, sizeof line, file)) sscanf(line, format, &kib);
  return kib / 1024;
}

static void talk_to_all(void) {
  for (int distance = 0; distance < ranks; distance++) {
    int to = (rank + distance) % ranks, from = (rank + ranks - distance) % ranks;
    write_one();
    MPI_Sendrecv(out, bytes, MPI_BYTE, to, 0, in, bytes, MPI_BYTE, from, 0, WORLD, MPI_STATUS_IGNORE);
    expect(in, bytes, seed(from, 0));
  }
}

/* The mean over the ranks, less what a small program with no MPI takes. */
static void report_memory(const char *format) {
  for (int round = 0; round < ROUNDS; round++) talk_to_all();
  MPI_Barrier(WORLD);
  FILE *own = fopen("/proc/self/smaps_rollup", "r");
  double used = read_summary(own, format) / ranks;
  fclose(own);
  MPI_Allreduce(MPI_IN_PLACE, &used, 1, MPI_DOUBLE, MPI_SUM, WORLD);
  if (rank != 0) return;
  FILE *bare = popen("env -i cat /proc/self/smaps_rollup", "r");
  report(current->name, bytes, used - read_summary(bare, format), 0);
  pclose(bare);
}

static void resident(void) { report_memory("Rss: %lf"); }
static void proportional(void) { report_memory("Pss: %lf"); }

#define MEMORY .unit = "MiB", .only = MESSAGE_BYTES, .traits = FRESH_JOB | HOST_ONLY

const struct benchmark job[] = {
    {"resident", "Resident memory of a rank that has talked to all", .run = resident, MEMORY},
    {"proportional", "Proportional memory of a rank that has talked to all", .run = proportional, MEMORY},
    {0},
};
