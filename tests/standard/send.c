/* Sends in every mode, and how they are matched. */
#include "../check.h"

typedef int send_fn(const void *, int, MPI_Datatype, int, int, MPI_Comm);
typedef int isend_fn(const void *, int, MPI_Datatype, int, int, MPI_Comm, MPI_Request *);

static void attach(int bytes) { MPI_Buffer_attach(malloc(bytes), bytes); }

static void detach(int bytes) {
  void *buffer;
  int size;
  MPI_Buffer_detach(&buffer, &size);
  CHECK_EQ(size, bytes);
  free(buffer);
}

TEST(every_mode_at_every_size) {
  send_fn *blocking[] = {MPI_Send, MPI_Ssend, MPI_Bsend, MPI_Rsend};
  isend_fn *nonblocking[] = {MPI_Isend, MPI_Issend, MPI_Ibsend, MPI_Irsend};
  for (int mode = 0; mode < 8; mode++)
    EACH_COUNT(count) {
      int *out = filled(count, rank + mode), *in = blank(count), room = 4 * count + MPI_BSEND_OVERHEAD;
      MPI_Request receive, send = MPI_REQUEST_NULL;
      MPI_Status status;
      attach(room);
      MPI_Irecv(in, count + 1, MPI_INT, previous, mode, WORLD, &receive);
      MPI_Barrier(WORLD);
      if (mode < 4) blocking[mode](out, count, MPI_INT, next, mode, WORLD);
      else nonblocking[mode - 4](out, count, MPI_INT, next, mode, WORLD, &send);
      MPI_Wait(&send, MPI_STATUS_IGNORE);
      memset(out, 0, count * sizeof *out);
      MPI_Wait(&receive, &status);
      CHECK(status.MPI_SOURCE == previous && status.MPI_TAG == mode);
      CHECK_EQ(count_of(&status, MPI_INT), count);
      CONSUME(in, count, previous + mode);
      detach(room);
      free(out);
    }
}

TEST(messages_that_come_early_wait_in_order) {
  int *out[LENGTH(COUNTS)], sent = 0;
  MPI_Request requests[LENGTH(COUNTS)];
  for (; sent < LENGTH(COUNTS); sent++) {
    int count = COUNTS[sent * 4 % LENGTH(COUNTS)];
    MPI_Isend(out[sent] = filled(count, sent), count, MPI_INT, next, 0, WORLD, &requests[sent]);
  }
  MPI_Barrier(WORLD);
  for (int message = 0; message < sent; message++) {
    int count = COUNTS[message * 4 % LENGTH(COUNTS)], *in = blank(count);
    MPI_Recv(in, count, MPI_INT, message % 2 ? previous : MPI_ANY_SOURCE, message % 3 ? 0 : MPI_ANY_TAG,
             WORLD, MPI_STATUS_IGNORE);
    CONSUME(in, count, message);
  }
  MPI_Waitall(sent, requests, MPI_STATUSES_IGNORE);
  while (sent--) free(out[sent]);
}

TEST(the_earliest_receive_that_fits_gets_the_message) {
  int sources[] = {previous, MPI_ANY_SOURCE, previous, MPI_ANY_SOURCE, previous, previous};
  int tags[] = {9, 7, 7, MPI_ANY_TAG, MPI_ANY_TAG, 7}, in[6];
  MPI_Request requests[6];
  for (int i = 0; i < 6; i++) MPI_Irecv(&in[i], 1, MPI_INT, sources[i], tags[i], WORLD, &requests[i]);
  MPI_Barrier(WORLD);
  for (int i = 0; i < 6; i++) MPI_Send(&i, 1, MPI_INT, next, i < 5 ? 7 : 9, WORLD);
  MPI_Waitall(6, requests, MPI_STATUSES_IGNORE);
  CHECK_EACH(in, 6, (i + 5) % 6);
}

TEST(tags_pick_from_a_deep_queue) {
  enum { DEPTH = 3000 };
  static MPI_Request requests[DEPTH];
  int *out = filled(DEPTH, rank), *in = blank(DEPTH);
  for (int tag = 0; tag < DEPTH; tag++) MPI_Isend(&out[tag], 1, MPI_INT, next, tag, WORLD, &requests[tag]);
  for (int tag = DEPTH; tag--;) MPI_Recv(&in[tag], 1, MPI_INT, previous, tag, WORLD, MPI_STATUS_IGNORE);
  MPI_Waitall(DEPTH, requests, MPI_STATUSES_IGNORE);
  CONSUME(in, DEPTH, previous);
  free(out);
}

TEST(a_wildcard_hears_everyone_in_their_own_order) {
  enum { EACH = 200 };
  for (int i = 0; rank > 0 && i < EACH; i++) MPI_Send(&i, 1, MPI_INT, 0, rank, WORLD);
  int *heard = calloc(ranks, sizeof *heard), value;
  for (int i = 0; rank == 0 && i < EACH * (ranks - 1); i++) {
    MPI_Status status;
    MPI_Recv(&value, 1, MPI_INT, MPI_ANY_SOURCE, MPI_ANY_TAG, WORLD, &status);
    CHECK_EQ(status.MPI_TAG, status.MPI_SOURCE);
    CHECK_EQ(value, heard[status.MPI_SOURCE]++);
  }
  free(heard);
}

TEST(a_synchronous_send_waits_for_its_receive) {
  for (int count = 0; count < 2; count++) {
    int in, done;
    MPI_Request request;
    MPI_Issend(&rank, count, MPI_INT, next, 0, WORLD, &request);
    MPI_Probe(previous, 0, WORLD, MPI_STATUS_IGNORE);
    MPI_Barrier(WORLD);
    MPI_Test(&request, &done, MPI_STATUS_IGNORE);
    CHECK(!done);
    MPI_Barrier(WORLD);
    MPI_Recv(&in, count, MPI_INT, previous, 0, WORLD, MPI_STATUS_IGNORE);
    MPI_Wait(&request, MPI_STATUS_IGNORE);
  }
}

TEST(a_buffered_send_needs_no_receive) {
  enum { COUNT = 100003, ROOM = 3 * (4 * COUNT + MPI_BSEND_OVERHEAD) };
  attach(ROOM);
  for (int message = 0; message < 3; message++) {
    int *out = filled(COUNT, message);
    MPI_Bsend(out, COUNT, MPI_INT, next, message, WORLD);
    free(memset(out, 0, COUNT));
  }
  for (int message = 3; message--;) {
    int *in = blank(COUNT);
    MPI_Recv(in, COUNT, MPI_INT, previous, message, WORLD, MPI_STATUS_IGNORE);
    CONSUME(in, COUNT, message);
  }
  detach(ROOM);
}

TEST(sendrecv_shifts_a_ring) {
  EACH_COUNT(count) {
    int *out = filled(count, rank), *in = blank(count);
    MPI_Status status;
    MPI_Sendrecv(out, count, MPI_INT, next, 1, in, count, MPI_INT, previous, 1, WORLD, &status);
    CHECK_EQ(count_of(&status, MPI_INT), count);
    CONSUME(in, count, previous);
    MPI_Sendrecv_replace(out, count, MPI_INT, previous, 2, next, MPI_ANY_TAG, WORLD, &status);
    CHECK(status.MPI_SOURCE == next && status.MPI_TAG == 2);
    CONSUME(out, count, next);
  }
}

#if MPI_VERSION >= 4
TEST(isendrecv_shifts_a_ring) {
  EACH_COUNT(count) {
    int *out = filled(count, rank), *in = blank(count);
    MPI_Request request;
    MPI_Isendrecv(out, count, MPI_INT, next, 1, in, count, MPI_INT, previous, 1, WORLD, &request);
    MPI_Wait(&request, MPI_STATUS_IGNORE);
    CONSUME(in, count, previous);
    MPI_Isendrecv_replace(out, count, MPI_INT, previous, 2, next, 2, WORLD, &request);
    MPI_Wait(&request, MPI_STATUS_IGNORE);
    CONSUME(out, count, next);
  }
}
#endif

TEST(the_null_process_takes_all_and_gives_nothing) {
  int in = BLANK, found;
  MPI_Status statuses[4];
  MPI_Request request;
  MPI_Ssend(&rank, 1, MPI_INT, MPI_PROC_NULL, 0, WORLD);
  MPI_Recv(&in, 1, MPI_INT, MPI_PROC_NULL, 0, WORLD, &statuses[0]);
  MPI_Irecv(&in, 1, MPI_INT, MPI_PROC_NULL, 0, WORLD, &request);
  MPI_Wait(&request, &statuses[1]);
  MPI_Sendrecv(&rank, 1, MPI_INT, MPI_PROC_NULL, 0, &in, 1, MPI_INT, MPI_PROC_NULL, 0, WORLD, &statuses[2]);
  MPI_Iprobe(MPI_PROC_NULL, 0, WORLD, &found, &statuses[3]);
  CHECK(found && in == BLANK);
  for (int i = 0; i < 4; i++) {
    CHECK_EQ(statuses[i].MPI_SOURCE, MPI_PROC_NULL);
    CHECK_EQ(statuses[i].MPI_TAG, MPI_ANY_TAG);
    CHECK_EQ(count_of(&statuses[i], MPI_INT), 0);
  }
}

TEST(every_small_length_arrives_at_any_alignment) {
  unsigned char out[640], in[640];
  for (int i = 0; i < 640; i++) out[i] = i % 251;
  for (int length = 0; length < 600; length++) {
    int from = length % 7, to = length % 11;
    memset(in, 255, sizeof in);
    MPI_Sendrecv(out + from, length, MPI_BYTE, next, 0, in + to, 620, MPI_BYTE, previous, 0, WORLD,
                 MPI_STATUS_IGNORE);
    CHECK_EACH(in, 640, i >= to && i < to + length ? out[i - to + from] : 255);
  }
}

TEST(the_largest_tag_works) {
  int *largest, found, in;
  MPI_Status status;
  MPI_Comm_get_attr(WORLD, MPI_TAG_UB, &largest, &found);
  CHECK(found && *largest >= 32767);
  MPI_Sendrecv(&rank, 1, MPI_INT, next, *largest, &in, 1, MPI_INT, previous, MPI_ANY_TAG, WORLD, &status);
  CHECK_EQ(status.MPI_TAG, *largest);
}
