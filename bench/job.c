/* What a job costs apart from its messages.
 *
 * With no argument it only starts and ends, to be timed from outside. With one, every pair of ranks
 * exchanges messages and rank 0 prints the mean resident and proportional memory of a rank, in KiB.
 * Built with -DWITHOUT_MPI it prints the same for a process with no MPI, which is the baseline. */
#include <stdio.h>
#include <stdlib.h>

static void read_memory(long kib[2]) {
  char line[256];
  FILE *file = fopen("/proc/self/smaps_rollup", "r");
  if (!file) perror("/proc/self/smaps_rollup"), exit(1);
  while (fgets(line, sizeof line, file)) {
    sscanf(line, "Rss: %ld", &kib[0]);
    sscanf(line, "Pss: %ld", &kib[1]);
  }
  fclose(file);
}

#ifdef WITHOUT_MPI

int main(void) {
  long kib[2] = {0, 0};
  read_memory(kib);
  printf("%ld %ld\n", kib[0], kib[1]);
  return 0;
}

#else

#include <mpi.h>

enum { ROUNDS = 4, WORDS = 250 };

static void talk_to_all(int rank, int ranks) {
  int out[WORDS] = {rank}, in[ranks][WORDS];
  MPI_Request requests[2 * ranks];
  MPI_Status statuses[2 * ranks];
  for (int peer = 0; peer < ranks; peer++) {
    MPI_Irecv(in[peer], WORDS, MPI_INT, peer, 0, MPI_COMM_WORLD, &requests[2 * peer]);
    MPI_Isend(out, WORDS, MPI_INT, peer, 0, MPI_COMM_WORLD, &requests[2 * peer + 1]);
  }
  MPI_Waitall(2 * ranks, requests, statuses);
  for (int peer = 0; peer < ranks; peer++)
    if (in[peer][0] != peer)
      fprintf(stderr, "rank %d: wrong data arrived\n", rank), MPI_Abort(MPI_COMM_WORLD, 1);
}

int main(int argc, char **argv) {
  MPI_Init(&argc, &argv);
  if (argc > 1) {
    int rank, ranks;
    long kib[2] = {0, 0};
    MPI_Comm_rank(MPI_COMM_WORLD, &rank);
    MPI_Comm_size(MPI_COMM_WORLD, &ranks);
    for (int round = 0; round < ROUNDS; round++) talk_to_all(rank, ranks);
    MPI_Barrier(MPI_COMM_WORLD);
    read_memory(kib);
    MPI_Allreduce(MPI_IN_PLACE, kib, 2, MPI_LONG, MPI_SUM, MPI_COMM_WORLD);
    if (rank == 0) printf("%ld %ld\n", kib[0] / ranks, kib[1] / ranks);
  }
  MPI_Finalize();
  return 0;
}

#endif
