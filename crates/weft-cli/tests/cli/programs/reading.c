/* Aborts while another thread waits for input, and so holds the lock of a stream. */
#include <mpi.h>
#include <pthread.h>
#include <stdio.h>
#include <unistd.h>

static void *wait_for_input(void *stream) {
  fgetc(stream);
  return NULL;
}

int main(int argc, char **argv) {
  int provided, ends[2];
  MPI_Init_thread(&argc, &argv, MPI_THREAD_FUNNELED, &provided);
  if (pipe(ends)) return 1;
  FILE *input = fdopen(ends[0], "r"), *log = fopen("log", "w");
  pthread_t reader;
  pthread_create(&reader, NULL, wait_for_input, input);
  while (ftrylockfile(input) == 0) funlockfile(input), usleep(1000);
  printf("printed");
  fprintf(log, "logged");
  return MPI_Abort(MPI_COMM_WORLD, 7);
}
