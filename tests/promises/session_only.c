/* A program that never calls MPI_Init, and so cannot use the harness. */
#include <mpi.h>
#include <stdio.h>

int main(void) {
  int initialized, rank, ranks, members;
  MPI_Session session;
  MPI_Group group;
  MPI_Comm comm;
  MPI_Session_init(MPI_INFO_NULL, MPI_ERRORS_ARE_FATAL, &session);
  MPI_Group_from_session_pset(session, "mpi://WORLD", &group);
  MPI_Comm_create_from_group(group, "tests/session_only", MPI_INFO_NULL, MPI_ERRORS_ARE_FATAL, &comm);
  MPI_Comm_rank(comm, &rank);
  MPI_Comm_size(comm, &ranks);
  MPI_Allreduce(&(int){1}, &members, 1, MPI_INT, MPI_SUM, comm);
  MPI_Initialized(&initialized);
  MPI_Group_free(&group);
  MPI_Comm_free(&comm);
  MPI_Session_finalize(&session);
  if (members != ranks || initialized) return 1;
  if (rank == 0) printf("passed on %d ranks of Weft\n", ranks);
  return 0;
}
