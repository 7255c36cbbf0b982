/* The two ways to time a call. Back to back, the writing and checking are part of the time. One by one they
 * are not, but each call costs a reading of the clock. */
#include "harness.h"

double time_back_to_back(int repeats) {
  return time_loop(repeats, current->write, current->call, current->check);
}

double time_one_by_one(int repeats) {
  int takes_part = !(current->traits & PAIRED && partner == MPI_PROC_NULL);
  double moments[2 * MOST_ALONE], took[MOST_ALONE];
  for (int i = 0; i < repeats; i++) {
    stamp++;
    if (!(current->traits & FIXED_ROOT)) root = (root + 1) % ranks;
    if (takes_part && current->write) on_host(current->write);
    align_ranks();
    double start = now_us();
    if (takes_part) current->call();
    note_moments(&moments[2 * i], start, now_us());
    if (current->traits & NEEDS_TARGET) MPI_Barrier(WORLD);
    else if (crowded) align_ranks(); /* one rank's check would take the core from another's call */
    if (takes_part && current->check) on_host(current->check);
  }
  keep_largest(moments, 2 * repeats);
  for (int i = 0; i < repeats; i++) took[i] = moments[2 * i] + moments[2 * i + 1];
  return median(took, repeats);
}
