/* Error handlers and codes, and truncation. */
#include "../check.h"

static MPI_Comm forgiving(void) {
  MPI_Comm comm;
  MPI_Comm_dup(WORLD, &comm);
  MPI_Comm_set_errhandler(comm, MPI_ERRORS_RETURN);
  return comm;
}

static MPI_Comm blamed;
static int handled;

static void note_error(MPI_Comm *comm, int *code, ...) { blamed = *comm, handled = class_of(*code); }

TEST(a_handler_is_called_and_inherited) {
  MPI_Errhandler handler;
  MPI_Comm comm, child;
  MPI_Comm_get_errhandler(WORLD, &handler);
  CHECK(handler == MPI_ERRORS_ARE_FATAL);
  MPI_Errhandler_free(&handler);
  MPI_Comm_dup(WORLD, &comm);
  MPI_Comm_create_errhandler(note_error, &handler);
  MPI_Comm_set_errhandler(comm, handler);
  MPI_Errhandler_free(&handler);
  MPI_Comm_split(comm, 0, 0, &child);
  MPI_Comm_call_errhandler(comm, MPI_ERR_OTHER);
  CHECK(blamed == comm && handled == MPI_ERR_OTHER && handler == MPI_ERRHANDLER_NULL);
  MPI_Comm_free(&comm);
  CHECK_CLASS(MPI_Send(&rank, 1, MPI_INT, ranks, 0, child), MPI_ERR_RANK);
  CHECK(blamed == child && handled == MPI_ERR_RANK);
  MPI_Comm_free(&child);
}

TEST(programs_add_their_own_codes) {
  char text[MPI_MAX_ERROR_STRING];
  int class, code, length;
  MPI_Add_error_class(&class);
  MPI_Add_error_code(class, &code);
  MPI_Add_error_string(code, "the mesh is tangled");
  MPI_Error_string(code, text, &length);
  CHECK(class_of(code) == class && !strcmp(text, "the mesh is tangled") && length == 19);
  MPI_Error_string(MPI_ERR_TAG, text, &length);
  CHECK(strcasestr(text, "tag"));
}

TEST(a_truncated_receive_writes_nothing_past_its_buffer) {
  MPI_Comm comm = forgiving();
  MPI_Datatype spaced;
  MPI_Type_create_resized(MPI_INT, 0, 2 * sizeof(int), &spaced);
  MPI_Type_commit(&spaced);
  for (int way = 0; way < 8; way++)
    EACH_COUNT(count) {
      int early = way & 1, step = way & 2 ? 2 : 1, room = way & 4 ? count : count / 3;
      int *out = filled(count + 1, rank), *in = blank(2 * count + 2), error;
      MPI_Datatype type = step == 2 ? spaced : MPI_INT;
      MPI_Request receive, send;
      MPI_Status status;
      if (!early) MPI_Irecv(in, room, type, previous, 0, comm, &receive);
      MPI_Barrier(comm);
      MPI_Isend(out, count + 1, MPI_INT, next, 0, comm, &send);
      if (early) MPI_Probe(previous, 0, comm, &status);
      error = early ? MPI_Recv(in, room, type, previous, 0, comm, &status) : MPI_Wait(&receive, &status);
      CHECK_CLASS(error, MPI_ERR_TRUNCATE);
      CHECK(status.MPI_SOURCE == previous && status.MPI_TAG == 0);
      for (int i = 0; i < 2 * count + 2; i++) CHECK(in[i] == BLANK || (i < room * step && i % step == 0));
      CHECK_EQ(MPI_Wait(&send, MPI_STATUS_IGNORE), MPI_SUCCESS);
      free(out), free(in);
    }
  MPI_Type_free(&spaced), MPI_Comm_free(&comm);
}

TEST(waitall_says_which_request_failed) {
  MPI_Comm comm = forgiving();
  int out[2] = {1, 2}, in[3];
  MPI_Request requests[2];
  MPI_Status statuses[2];
  MPI_Irecv(&in[0], 2, MPI_INT, previous, 0, comm, &requests[0]);
  MPI_Irecv(&in[2], 1, MPI_INT, previous, 0, comm, &requests[1]);
  for (int i = 0; i < 2; i++) MPI_Send(out, 2, MPI_INT, next, 0, comm);
  CHECK_CLASS(MPI_Waitall(2, requests, statuses), MPI_ERR_IN_STATUS);
  CHECK(statuses[0].MPI_ERROR == MPI_SUCCESS && in[1] == 2);
  CHECK_CLASS(statuses[1].MPI_ERROR, MPI_ERR_TRUNCATE);
  MPI_Comm_free(&comm);
}
