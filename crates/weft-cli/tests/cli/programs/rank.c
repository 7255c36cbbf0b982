/* usage: rank [ACTION [ARGUMENT]]
   Prints its place in the job. The last rank then does ACTION while the others wait for it. */
#include <mpi.h>
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

int main(int argc, char **argv) {
  const char *action = argc > 1 ? argv[1] : "", *argument = argc > 2 ? argv[2] : "0";
  int rank, size;
  MPI_Init(&argc, &argv);
  MPI_Comm_rank(MPI_COMM_WORLD, &rank);
  MPI_Comm_size(MPI_COMM_WORLD, &size);
  printf("%d of %d\n", rank, size);
  MPI_Barrier(MPI_COMM_WORLD);

  if (!strcmp(action, "all-exit")) return usleep(300000 * rank), atoi(argument);
  int last = rank == size - 1;
  if (last && !strcmp(action, "exit")) return atoi(argument);
  if (last && !strcmp(action, "raise")) raise(atoi(argument));
  if (last && !strcmp(action, "abort")) MPI_Abort(MPI_COMM_WORLD, atoi(argument));
  if (last && !strcmp(action, "run") && system(argument)) return 1;
  if (last && !strcmp(action, "fork")) {
    if (fork() == 0) sleep(600);
    _exit(0);
  }
  MPI_Barrier(MPI_COMM_WORLD);
  MPI_Finalize();

  if (last && !strcmp(action, "run-after")) return system(argument) != 0;
  if (!strcmp(action, "exit-after")) {
    if (last) return atoi(argument);
    sleep(1);
    puts("went on");
  }
  return 0;
}
