/* How much of a nonblocking allreduce is hidden while the program sleeps, as it does on a GPU or on I/O. */
#include <unistd.h>

#include "calls.h"

/* The sleep is twice as long as the allreduce alone, and at least this long. */
static const double SHORTEST_SLEEP_US = 5000;

/* The time that the slowest rank spends inside MPI. */
static double inside_mpi(double sleep_us) {
  stamp++;
  on_host(current->write);
  align_ranks();
  double took = -now_us();
  MPI_Iallreduce(out, in, bytes / 8, MPI_DOUBLE, MPI_SUM, WORLD, &request);
  if (sleep_us) {
    took += now_us();
    usleep(sleep_us);
    took -= now_us();
  }
  MPI_Wait(&request, MPI_STATUS_IGNORE);
  took += now_us();
  keep_largest(&took, 1);
  on_host(current->check);
  return took;
}

static double hidden_percent(int repeats) {
  double alone = inside_mpi(0);
  double exposed = inside_mpi(2 * alone > SHORTEST_SLEEP_US ? 2 * alone : SHORTEST_SLEEP_US);
  return exposed < alone ? 100 * (1 - exposed / alone) : 0;
}

static void run(void) { measure(current->name, bytes, hidden_percent, 1); }

const struct benchmark overlap[] = {
    {"overlap", "Share of an Iallreduce that is hidden by a sleep", write_terms, NULL, check_sum, .run = run,
     .unit = "%", .step = 8, .smallest = 256 << 10, .largest = 32 << 20},
    {0},
};
