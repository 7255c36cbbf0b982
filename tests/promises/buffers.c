/* The buffers of communicators and sessions, which came with MPI 4.1. */
#include "../check.h"

enum { LONG = 300007 };

static void receive(MPI_Comm comm) {
  int *got = blank(LONG);
  MPI_Recv(got, LONG, MPI_INT, previous, 0, comm, MPI_STATUS_IGNORE);
  CONSUME(got, LONG, previous);
}

static int send(MPI_Comm comm) {
  int *data = filled(LONG, rank), code = MPI_Bsend(data, LONG, MPI_INT, next, 0, comm);
  memset(data, 0, LONG * sizeof(int)), free(data);
  return code;
}

TEST(a_communicators_buffer_serves_it_alone) {
  MPI_Comm with, without;
  MPI_Request flush;
  int size = LONG * sizeof(int) + MPI_BSEND_OVERHEAD, detached_size;
  void *buffer = malloc(size), *detached;
  MPI_Comm_dup(WORLD, &with);
  MPI_Comm_attach_buffer(with, buffer, size);
  MPI_Comm_dup(with, &without);
  MPI_Comm_set_errhandler(without, MPI_ERRORS_RETURN);
  CHECK_CLASS(send(without), MPI_ERR_BUFFER);
  for (int round = 0; round < 2; round++) {
    send(with);
    MPI_Comm_iflush_buffer(with, &flush);
    receive(with);
    MPI_Wait(&flush, MPI_STATUS_IGNORE);
  }
  MPI_Comm_detach_buffer(with, &detached, &detached_size);
  CHECK(detached == buffer && detached_size == size);
  MPI_Comm_free(&with), MPI_Comm_free(&without), free(buffer);
}

TEST(a_session_has_an_automatic_buffer) {
  MPI_Session session;
  MPI_Group group;
  MPI_Comm comm;
  void *detached;
  int size;
  MPI_Session_init(MPI_INFO_NULL, MPI_ERRORS_ARE_FATAL, &session);
  MPI_Group_from_session_pset(session, "mpi://WORLD", &group);
  MPI_Comm_create_from_group(group, "buffers", MPI_INFO_NULL, MPI_ERRORS_ARE_FATAL, &comm);
  MPI_Session_attach_buffer(session, MPI_BUFFER_AUTOMATIC, 0);
  send(comm), send(comm), receive(comm), receive(comm);
  MPI_Session_flush_buffer(session);
  MPI_Session_detach_buffer(session, &detached, &size);
  CHECK(detached == MPI_BUFFER_AUTOMATIC);
  MPI_Comm_free(&comm), MPI_Group_free(&group), MPI_Session_finalize(&session);
}
