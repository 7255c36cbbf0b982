/* Probes and matched probes. */
#include "../check.h"

TEST(a_probe_tells_the_size_and_leaves_the_message) {
  EACH_COUNT(count) {
    int *out = filled(count, rank), *in = blank(count), found = 0;
    MPI_Request request;
    MPI_Status first, second;
    MPI_Isend(out, count, MPI_INT, next, 3, WORLD, &request);
    while (!found) MPI_Iprobe(MPI_ANY_SOURCE, 3, WORLD, &found, &first);
    MPI_Probe(previous, MPI_ANY_TAG, WORLD, &second);
    CHECK(first.MPI_SOURCE == previous && second.MPI_TAG == 3);
    CHECK(count_of(&first, MPI_INT) == count && count_of(&second, MPI_BYTE) == 4 * count);
    CHECK_EQ(count_of(&first, MPI_DOUBLE), count % 2 ? MPI_UNDEFINED : count / 2);
    MPI_Iprobe(previous, 4, WORLD, &found, MPI_STATUS_IGNORE);
    CHECK(!found);
    MPI_Recv(in, count, MPI_INT, previous, 3, WORLD, MPI_STATUS_IGNORE);
    MPI_Wait(&request, MPI_STATUS_IGNORE);
    CONSUME(in, count, previous);
    free(out);
  }
}

TEST(a_matched_probe_takes_the_message_out_of_the_queue) {
  EACH_COUNT(count) {
    int *out[3], *in[3], found = 0;
    MPI_Request requests[4];
    MPI_Message first, second;
    MPI_Status status;
    for (int i = 0; i < 3; i++) {
      in[i] = blank(count);
      MPI_Isend(out[i] = filled(count, i), count, MPI_INT, next, 5, WORLD, &requests[i]);
    }
    MPI_Mprobe(previous, 5, WORLD, &first, &status);
    CHECK_EQ(count_of(&status, MPI_INT), count);
    while (!found) MPI_Improbe(MPI_ANY_SOURCE, MPI_ANY_TAG, WORLD, &found, &second, MPI_STATUS_IGNORE);
    MPI_Recv(in[2], count, MPI_INT, previous, 5, WORLD, MPI_STATUS_IGNORE);
    MPI_Imrecv(in[1], count, MPI_INT, &second, &requests[3]);
    MPI_Mrecv(in[0], count, MPI_INT, &first, &status);
    CHECK(first == MPI_MESSAGE_NULL && second == MPI_MESSAGE_NULL);
    CHECK(status.MPI_SOURCE == previous && status.MPI_TAG == 5);
    MPI_Waitall(4, requests, MPI_STATUSES_IGNORE);
    for (int message = 0; message < 3; message++) {
      CONSUME(in[message], count, message);
      free(out[message]);
    }
  }
}

TEST(the_null_process_has_a_message_of_its_own) {
  MPI_Message message;
  MPI_Status status;
  MPI_Mprobe(MPI_PROC_NULL, 0, WORLD, &message, &status);
  CHECK(message == MPI_MESSAGE_NO_PROC);
  MPI_Mrecv(NULL, 0, MPI_INT, &message, &status);
  CHECK(message == MPI_MESSAGE_NULL && status.MPI_SOURCE == MPI_PROC_NULL);
}

TEST(collectives_are_invisible_to_probes) {
  int value = rank, found;
  MPI_Request request;
  MPI_Ibcast(&value, 1, MPI_INT, 0, WORLD, &request);
  MPI_Barrier(WORLD);
  MPI_Iprobe(MPI_ANY_SOURCE, MPI_ANY_TAG, WORLD, &found, MPI_STATUS_IGNORE);
  MPI_Wait(&request, MPI_STATUS_IGNORE);
  CHECK(!found && value == 0);
}
