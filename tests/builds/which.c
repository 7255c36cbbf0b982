/* Prints the first word of the MPI library's name. */
#include <mpi.h>
#include <stdio.h>

int main(int argc, char **argv) {
  char name[MPI_MAX_LIBRARY_VERSION_STRING];
  int length;
  MPI_Init(&argc, &argv);
  MPI_Get_library_version(name, &length);
  printf("%.4s\n", name);
  return MPI_Finalize();
}
