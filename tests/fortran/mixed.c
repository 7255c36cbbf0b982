/* The C half of mixed.f. */
#include <mpi.h>

int agrees_(const MPI_Fint *handle, const int *key, const MPI_Fint *given, const MPI_Fint *ignored) {
  MPI_Comm comm = MPI_Comm_f2c(*handle);
  MPI_Status status;
  MPI_Aint *value;
  int flag, count;
  MPI_Comm_get_attr(comm, *key, &value, &flag);
  MPI_Status_f2c(given, &status);
  MPI_Get_count(&status, MPI_AINT, &count);
  int agrees = comm == MPI_COMM_WORLD && flag && *value == 42 && status.MPI_TAG == 5 && count == 1;
  MPI_Comm_set_attr(comm, *key, (void *)4096);
  return agrees && ignored == MPI_F_STATUS_IGNORE;
}
