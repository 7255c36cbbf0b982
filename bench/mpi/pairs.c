/* Every pair of ranks in turn, while the others wait. */
#include "calls.h"

static double one_way(int repeats) {
  return (back_to_back ? time_back_to_back : time_one_by_one)(repeats) / 2;
}

static void each_pair(void) {
  int usual = partner;
  for (int first = 0; first < ranks; first++) {
    for (int second = first + 1; second < ranks; second++) {
      char name[64];
      snprintf(name, sizeof name, "%s:%d:%d", current->name, first, second);
      partner = rank == first ? second : rank == second ? first : MPI_PROC_NULL;
      measure(name, bytes, one_way, back_to_back ? MOST_BACK_TO_BACK : MOST_ALONE);
    }
  }
  partner = usual;
}

const struct benchmark pairs[] = {
    {"pair-latency", "A short message one way, between each pair", write_one, send_bytes, check_partner,
     .run = each_pair, .only = 8, .traits = PAIRED},
    {"pair-bandwidth", "A long message one way, between each pair", write_one, send_bytes, check_partner,
     .run = each_pair, .only = 1 << 20, .crossings = 1, .traits = PAIRED},
    {0},
};
