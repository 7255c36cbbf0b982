/* Ports and published names, between the first rank and the rest. */
#include "../check.h"

TEST(a_published_port_connects_two_groups) {
  char port[MPI_MAX_PORT_NAME], service[MPI_MAX_PORT_NAME + 8];
  MPI_Comm side, inter;
  int sum;
  if (ranks == 1) return;
  MPI_Comm_split(WORLD, rank > 0, 0, &side);
  if (rank == 0) {
    MPI_Open_port(MPI_INFO_NULL, port);
    sprintf(service, "test %s", port);
    MPI_Publish_name(service, MPI_INFO_NULL, port);
  }
  MPI_Bcast(service, sizeof service, MPI_CHAR, 0, WORLD);
  if (rank == 1) MPI_Lookup_name(service, MPI_INFO_NULL, port);
  if (rank == 0) MPI_Comm_accept(port, MPI_INFO_NULL, 0, side, &inter);
  else MPI_Comm_connect(rank == 1 ? port : NULL, MPI_INFO_NULL, 0, side, &inter);
  MPI_Allreduce(&(int){1}, &sum, 1, MPI_INT, MPI_SUM, inter);
  CHECK_EQ(sum, rank == 0 ? ranks - 1 : 1);
  MPI_Comm_disconnect(&inter);
  if (rank == 0) MPI_Unpublish_name(service, MPI_INFO_NULL, port), MPI_Close_port(port);
  MPI_Barrier(WORLD);

  MPI_Comm_set_errhandler(side, MPI_ERRORS_RETURN);
  MPI_Comm_set_errhandler(MPI_COMM_SELF, MPI_ERRORS_RETURN);
  CHECK_CLASS(MPI_Comm_connect(port, MPI_INFO_NULL, 0, side, &inter), MPI_ERR_PORT);
  CHECK_CLASS(MPI_Lookup_name(service, MPI_INFO_NULL, port), MPI_ERR_NAME);
  MPI_Comm_free(&side);
}
