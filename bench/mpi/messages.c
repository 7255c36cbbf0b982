/* Messages from one rank to another: in pairs for round trips, else around a ring. */
#include "calls.h"

enum { STREAM = 16, PARTITIONS = 8 };

static void write_word(void) { fill(out, 8, seed(rank, 0)); }
static void check_word(void) { expect(in, 8, seed(partner, 0)); }

/* Latency is compared with a bare hand-off, so its loop is compiled with no indirect call. */
static double one_way(int repeats) {
  return (back_to_back ? time_loop(repeats, write_word, send_bytes, check_word) : time_one_by_one(repeats)) /
         2;
}

static void send_synchronously(void) {
  if (rank < partner) MPI_Ssend(out, bytes, MPI_BYTE, partner, 0, WORLD);
  MPI_Recv(in, bytes, MPI_BYTE, partner, 0, WORLD, MPI_STATUS_IGNORE);
  if (rank > partner) MPI_Ssend(out, bytes, MPI_BYTE, partner, 0, WORLD);
}

static void write_stream(void) {
  if (rank < partner) write_all();
}

static void stream(void) {
  MPI_Request requests[STREAM];
  for (int i = 0; i < STREAM; i++) {
    if (rank < partner) MPI_Isend(out + i * bytes, bytes, MPI_BYTE, partner, 0, WORLD, &requests[i]);
    else MPI_Irecv(in + i * bytes, bytes, MPI_BYTE, partner, 0, WORLD, &requests[i]);
  }
  MPI_Waitall(STREAM, requests, no_statuses);
  if (rank < partner) MPI_Recv(NULL, 0, MPI_BYTE, partner, 0, WORLD, MPI_STATUS_IGNORE);
  else MPI_Send(NULL, 0, MPI_BYTE, partner, 0, WORLD);
}

static void check_stream(void) {
  if (rank > partner) check_all();
}

static void exchange_one(void) { exchange(0, 1); }

static void sendrecv(void) {
  MPI_Sendrecv(out, bytes, MPI_BYTE, next, 0, in, bytes, MPI_BYTE, previous, 0, WORLD, MPI_STATUS_IGNORE);
}

static void write_in_place(void) { fill(in, bytes, seed(rank, 0)); }

static void replace(void) {
  MPI_Sendrecv_replace(in, bytes, MPI_BYTE, next, 0, previous, 0, WORLD, MPI_STATUS_IGNORE);
}

/* A message may still be in the buffer when the next ones are sent, one for each rank of the ring. */
static void attach(void) {
  int room = (ranks + 1) * (bytes + MPI_BSEND_OVERHEAD);
  MPI_Buffer_attach(allocate(room), room);
}

static void send_buffered(void) {
  MPI_Bsend(out, bytes, MPI_BYTE, next, 0, WORLD);
  MPI_Recv(in, bytes, MPI_BYTE, previous, 0, WORLD, MPI_STATUS_IGNORE);
}

static void detach(void) {
  void *buffer;
  MPI_Buffer_detach(&buffer, &(int){0});
  release(buffer);
}

static MPI_Request both[2];

static void init_persistent(void) {
  MPI_Recv_init(in, bytes, MPI_BYTE, previous, 0, WORLD, &both[0]);
  MPI_Send_init(out, bytes, MPI_BYTE, next, 0, WORLD, &both[1]);
}

static void start_both(void) { MPI_Startall(2, both), MPI_Waitall(2, both, no_statuses); }
static void free_both(void) { MPI_Request_free(&both[0]), MPI_Request_free(&both[1]); }

static void init_partitioned(void) {
  int each = bytes / PARTITIONS;
  MPI_Precv_init(in, PARTITIONS, each, MPI_BYTE, previous, 0, WORLD, MPI_INFO_NULL, &both[0]);
  MPI_Psend_init(out, PARTITIONS, each, MPI_BYTE, next, 0, WORLD, MPI_INFO_NULL, &both[1]);
}

static void start_partitioned(void) {
  MPI_Startall(2, both);
  for (int i = 0; i < PARTITIONS; i++) MPI_Pready(i, both[1]);
  MPI_Waitall(2, both, no_statuses);
}

const struct benchmark messages[] = {
    {"latency", "Latency one way", write_word, send_bytes, check_word, .sample = one_way, .only = 8,
     .traits = PAIRED},
    {"rate", "48 messages each way", write_all, exchange_window, check_all, .only = 16, .copies = WINDOW},
    {"send", "Send, round trip", write_one, send_bytes, check_partner, .crossings = 2, .traits = PAIRED},
    {"bandwidth", "16 messages one way, and a reply", write_stream, stream, check_stream, .largest = 4 << 20,
     .copies = STREAM, .crossings = STREAM, .traits = PAIRED},
    {"ssend", "Ssend, round trip", write_one, send_synchronously, check_partner, .crossings = 2,
     .traits = PAIRED},
    {"exchange", "Exchange with Isend and Irecv", write_one, exchange_one, check_previous, .crossings = 1},
    {"sendrecv", "Exchange with Sendrecv", write_one, sendrecv, check_previous, .crossings = 1},
    {"replace", "Exchange with Sendrecv_replace", write_in_place, replace, check_previous, .crossings = 1},
    {"bsend", "Exchange with Bsend", write_one, send_buffered, check_previous, attach, detach,
     .largest = 1 << 20, .crossings = 1, .traits = HOST_ONLY | NEEDS_TARGET},
    {"persistent", "Exchange with persistent requests", write_one, start_both, check_previous,
     init_persistent, free_both, .crossings = 1},
    {"partitioned", "Exchange in 8 partitions", write_one, start_partitioned, check_previous,
     init_partitioned, free_both, .needs = "MPI_Psend_init", .step = PARTITIONS, .crossings = 1},
    {0},
};
