/* Finding a message or a finished request: wildcards, probes, deep queues and polling. */
#include "calls.h"

enum { DEPTH = 512, LARGEST = 1 << 20, TAGS = 32768 };

static inline void round_trip_with(void receive(void)) {
  if (rank < partner) MPI_Send(out, bytes, MPI_BYTE, partner, 0, WORLD);
  receive();
  if (rank > partner) MPI_Send(out, bytes, MPI_BYTE, partner, 0, WORLD);
}

static void receive_any(void) {
  MPI_Recv(in, bytes, MPI_BYTE, MPI_ANY_SOURCE, MPI_ANY_TAG, WORLD, MPI_STATUS_IGNORE);
}

static int length_of(MPI_Status *status) {
  int length;
  MPI_Get_count(status, MPI_BYTE, &length);
  if (length != bytes) fail("a probe gave the wrong length");
  return length;
}

static void receive_probed(void) {
  MPI_Status status;
  MPI_Probe(MPI_ANY_SOURCE, 0, WORLD, &status);
  MPI_Recv(in, length_of(&status), MPI_BYTE, status.MPI_SOURCE, 0, WORLD, MPI_STATUS_IGNORE);
}

static void receive_polled(void) {
  MPI_Status status;
  for (int found = 0; !found;) MPI_Iprobe(partner, MPI_ANY_TAG, WORLD, &found, &status);
  MPI_Recv(in, length_of(&status), MPI_BYTE, partner, status.MPI_TAG, WORLD, MPI_STATUS_IGNORE);
}

static void receive_matched(void) {
  MPI_Status status;
  MPI_Message message;
  MPI_Mprobe(partner, 0, WORLD, &message, &status);
  MPI_Mrecv(in, length_of(&status), MPI_BYTE, &message, MPI_STATUS_IGNORE);
}

static void receive_tested(void) {
  MPI_Irecv(in, bytes, MPI_BYTE, partner, 0, WORLD, &request);
  for (int done = 0; !done;) MPI_Test(&request, &done, MPI_STATUS_IGNORE);
}

static void wildcard(void) { round_trip_with(receive_any); }
static void probe(void) { round_trip_with(receive_probed); }
static void iprobe(void) { round_trip_with(receive_polled); }
static void mprobe(void) { round_trip_with(receive_matched); }
static void test(void) { round_trip_with(receive_tested); }

static int *senders;

static void open_incast(void) { senders = allocate(ranks * sizeof *senders); }
static void close_incast(void) { release(senders); }

static void incast(void) {
  MPI_Status status;
  if (rank != root) MPI_Send(out, bytes, MPI_BYTE, root, stamp % TAGS, WORLD);
  for (int i = 0; rank == root && i < ranks - 1; i++) {
    MPI_Recv(in + i * bytes, bytes, MPI_BYTE, MPI_ANY_SOURCE, stamp % TAGS, WORLD, &status);
    senders[i] = status.MPI_SOURCE;
  }
}

static void check_incast(void) {
  for (int i = 0; rank == root && i < ranks - 1; i++) expect(in + i * bytes, bytes, seed(senders[i], 0));
}

static MPI_Request deep[2 * DEPTH];

static void receive_backwards(void) {
  for (int i = DEPTH; i--;) MPI_Irecv(in + i * bytes, bytes, MPI_BYTE, previous, i, WORLD, &deep[i]);
}

static void send_forwards(void) {
  for (int i = 0; i < DEPTH; i++)
    MPI_Isend(out + i * bytes, bytes, MPI_BYTE, next, i, WORLD, &deep[DEPTH + i]);
}

/* It follows this rank's messages to the next, so those of the previous one have arrived when it returns. */
static void signal_next(void) {
  MPI_Sendrecv(NULL, 0, MPI_BYTE, next, DEPTH, NULL, 0, MPI_BYTE, previous, DEPTH, WORLD, MPI_STATUS_IGNORE);
}

static void posted(void) {
  receive_backwards(), MPI_Barrier(WORLD), send_forwards();
  MPI_Waitall(2 * DEPTH, deep, no_statuses);
}

static void unexpected(void) {
  send_forwards(), signal_next(), receive_backwards();
  MPI_Waitall(2 * DEPTH, deep, no_statuses);
}

static void waitany(void) {
  post(0, WINDOW, deep);
  for (int i = 0, index; i < 2 * WINDOW; i++) MPI_Waitany(2 * WINDOW, deep, &index, MPI_STATUS_IGNORE);
}

static void testsome(void) {
  int indices[2 * WINDOW];
  post(0, WINDOW, deep);
  for (int left = 2 * WINDOW, done; left; left -= done)
    MPI_Testsome(2 * WINDOW, deep, &done, indices, no_statuses);
}

#define ROUND_TRIP(name, how)                                                                                \
  {#name, "Round trip with " how, write_one, name, check_partner, .largest = LARGEST, .traits = PAIRED}

const struct benchmark matching[] = {
    ROUND_TRIP(wildcard, "any source and tag"),
    ROUND_TRIP(probe, "Probe"),
    ROUND_TRIP(iprobe, "a loop of Iprobe"),
    ROUND_TRIP(mprobe, "Mprobe"),
    ROUND_TRIP(test, "a loop of Test"),
    {"incast", "All ranks to one, from any source", write_one, incast, check_incast, open_incast,
     close_incast, .largest = LARGEST, .copies = EACH_RANK},
    {"posted", "512 messages that match the last receive", write_all, posted, check_all, .only = 8,
     .copies = DEPTH},
    {"unexpected", "512 receives that match the last message", write_all, unexpected, check_all, .only = 8,
     .copies = DEPTH},
    {"waitany", "48 messages each way with Waitany", write_all, waitany, check_all, .only = 16,
     .copies = WINDOW},
    {"testsome", "48 messages each way with Testsome", write_all, testsome, check_all, .only = 16,
     .copies = WINDOW},
    {0},
};
