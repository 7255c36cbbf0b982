/* Completing, repeating, cancelling and freeing requests. */
#include "../check.h"

enum { SLOTS = 7, GAP = 3 };

/* Each of these completes some requests, and returns how many or MPI_UNDEFINED if none is active. */
typedef int complete_fn(MPI_Request *requests, int *indices, MPI_Status *statuses);

static int wait_any(MPI_Request *requests, int *index, MPI_Status *status) {
  MPI_Waitany(SLOTS, requests, index, status);
  return *index == MPI_UNDEFINED ? MPI_UNDEFINED : 1;
}

static int test_any(MPI_Request *requests, int *index, MPI_Status *status) {
  int done;
  MPI_Testany(SLOTS, requests, index, &done, status);
  return done && *index == MPI_UNDEFINED ? MPI_UNDEFINED : done;
}

static int wait_some(MPI_Request *requests, int *indices, MPI_Status *statuses) {
  int done;
  MPI_Waitsome(SLOTS, requests, &done, indices, statuses);
  CHECK(done != 0);
  return done;
}

static int test_some(MPI_Request *requests, int *indices, MPI_Status *statuses) {
  int done;
  MPI_Testsome(SLOTS, requests, &done, indices, statuses);
  return done;
}

TEST(any_and_some_report_each_request_once) {
  complete_fn *ways[] = {wait_any, test_any, wait_some, test_some};
  for (int way = 0; way < LENGTH(ways); way++) {
    int in[SLOTS], seen[SLOTS] = {0}, indices[SLOTS];
    MPI_Request requests[SLOTS];
    MPI_Status statuses[SLOTS];
    for (int i = 0; i < SLOTS; i++)
      if (i == GAP) requests[i] = MPI_REQUEST_NULL;
      else MPI_Irecv(&in[i], 1, MPI_INT, previous, i, WORLD, &requests[i]);
    for (int i = SLOTS; i--;)
      if (i != GAP) MPI_Send(&i, 1, MPI_INT, next, i, WORLD);
    for (int done; (done = ways[way](requests, indices, statuses)) != MPI_UNDEFINED;)
      while (done--) {
        int index = indices[done];
        CHECK(statuses[done].MPI_TAG == index && in[index] == index && requests[index] == MPI_REQUEST_NULL);
        seen[index]++;
      }
    CHECK_EACH(seen, SLOTS, i != GAP);
  }
}

TEST(testall_completes_all_or_nothing) {
  int in[2], done = 0;
  MPI_Request requests[2];
  MPI_Status statuses[2];
  for (int i = 0; i < 2; i++) MPI_Irecv(&in[i], 1, MPI_INT, previous, i, WORLD, &requests[i]);
  MPI_Send(&rank, 1, MPI_INT, next, 0, WORLD);
  while (!done) MPI_Request_get_status(requests[0], &done, &statuses[0]);
  CHECK(in[0] == previous && statuses[0].MPI_SOURCE == previous);
  MPI_Testall(2, requests, &done, statuses);
  CHECK(!done && requests[0] != MPI_REQUEST_NULL);
  MPI_Barrier(WORLD);
  MPI_Send(&rank, 1, MPI_INT, next, 1, WORLD);
  while (!done) MPI_Testall(2, requests, &done, statuses);
  for (int i = 0; i < 2; i++) CHECK(requests[i] == MPI_REQUEST_NULL && statuses[i].MPI_TAG == i);
}

TEST(null_and_inactive_requests_give_an_empty_status) {
  MPI_Request requests[2] = {MPI_REQUEST_NULL};
  MPI_Status statuses[2];
  memset(statuses, 1, sizeof statuses);
  MPI_Recv_init(NULL, 0, MPI_INT, previous, 0, WORLD, &requests[1]);
  MPI_Waitall(2, requests, statuses);
  for (int i = 0, cancelled; i < 2; i++) {
    MPI_Test_cancelled(&statuses[i], &cancelled);
    CHECK(statuses[i].MPI_SOURCE == MPI_ANY_SOURCE && statuses[i].MPI_TAG == MPI_ANY_TAG);
    CHECK(count_of(&statuses[i], MPI_INT) == 0 && !cancelled);
  }
  MPI_Request_free(&requests[1]);
}

TEST(persistent_requests_send_what_the_buffer_holds_at_each_start) {
  int (*modes[])(const void *, int, MPI_Datatype, int, int, MPI_Comm,
                 MPI_Request *) = {MPI_Send_init, MPI_Ssend_init, MPI_Bsend_init, MPI_Rsend_init};
  static char room[4 << 20];
  void *detached;
  int bytes;
  MPI_Buffer_attach(room, sizeof room);
  for (int mode = 0; mode < LENGTH(modes); mode++)
    EACH_COUNT(count) {
      int *out = blank(count), *in = blank(count);
      MPI_Request requests[2];
      MPI_Datatype type;
      MPI_Type_contiguous(count, MPI_INT, &type);
      MPI_Recv_init(in, 1, committed(&type), previous, 0, WORLD, &requests[0]);
      modes[mode](out, 1, type, next, 0, WORLD, &requests[1]);
      MPI_Type_free(&type);
      for (int round = 0; round < 3; round++) {
        for (int i = 0; i < count; i++) out[i] = pattern(round, i);
        MPI_Start(&requests[0]);
        MPI_Barrier(WORLD);
        MPI_Startall(1, &requests[1]);
        MPI_Waitall(2, requests, MPI_STATUSES_IGNORE);
        CHECK_EACH(in, count, pattern(round, i));
      }
      for (int i = 0; i < 2; i++) MPI_Request_free(&requests[i]);
      CHECK(requests[0] == MPI_REQUEST_NULL);
      free(out), free(in);
    }
  MPI_Buffer_detach(&detached, &bytes);
}

static int cancel(MPI_Request *request) {
  int cancelled;
  MPI_Status status;
  MPI_Cancel(request);
  MPI_Wait(request, &status);
  MPI_Test_cancelled(&status, &cancelled);
  return cancelled;
}

TEST(a_cancelled_receive_leaves_the_message_to_the_next) {
  int in = BLANK, done = 0;
  MPI_Request once, persistent;
  MPI_Irecv(&in, 1, MPI_INT, MPI_ANY_SOURCE, 0, WORLD, &once);
  MPI_Recv_init(&in, 1, MPI_INT, previous, 0, WORLD, &persistent);
  MPI_Start(&persistent);
  CHECK(cancel(&persistent) && cancel(&once) && in == BLANK);
  MPI_Barrier(WORLD);
  MPI_Start(&persistent);
  MPI_Send(&rank, 1, MPI_INT, next, 0, WORLD);
  while (!done) MPI_Request_get_status(persistent, &done, MPI_STATUS_IGNORE);
  CHECK(!cancel(&persistent) && in == previous);
  MPI_Request_free(&persistent);
}

TEST(a_freed_send_still_arrives) {
  EACH_COUNT(count) {
    int *out = filled(count, rank), *in = blank(count);
    MPI_Request request;
    MPI_Isend(out, count, MPI_INT, next, 0, WORLD, &request);
    MPI_Request_free(&request);
    MPI_Recv(in, count, MPI_INT, previous, 0, WORLD, MPI_STATUS_IGNORE);
    CONSUME(in, count, previous);
    MPI_Barrier(WORLD);
    free(out);
  }
}

TEST(a_status_holds_what_is_set) {
  MPI_Status status, copy;
  MPI_Fint fortran[16];
  MPI_Count elements;
  int cancelled;
  status.MPI_SOURCE = 3, status.MPI_TAG = 4, status.MPI_ERROR = MPI_SUCCESS;
  MPI_Status_set_elements_x(&status, MPI_INT, 5000000000);
  MPI_Status_set_cancelled(&status, 1);
  MPI_Status_c2f(&status, fortran);
  MPI_Status_f2c(fortran, &copy);
  MPI_Get_elements_x(&copy, MPI_INT, &elements);
  MPI_Test_cancelled(&copy, &cancelled);
  CHECK(copy.MPI_SOURCE == 3 && copy.MPI_TAG == 4 && elements == 5000000000 && cancelled);
  CHECK_EQ(count_of(&copy, MPI_INT), MPI_UNDEFINED);
}
