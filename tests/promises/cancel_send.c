/* A send that no receive has matched can be cancelled, with no help from the receiving program. */
#include "../check.h"

TEST(a_send_is_either_cancelled_or_delivered) {
  for (int synchronous = 0; synchronous < 2; synchronous++)
    EACH_COUNT(count) {
      int *out = filled(count, rank), *in = blank(count), cancelled, withdrawn, found;
      MPI_Request request;
      MPI_Status status;
      (synchronous ? MPI_Issend : MPI_Isend)(out, count, MPI_INT, next, 0, WORLD, &request);
      MPI_Cancel(&request);
      MPI_Wait(&request, &status);
      MPI_Test_cancelled(&status, &cancelled);
      CHECK(cancelled || !synchronous);
      MPI_Sendrecv(&cancelled, 1, MPI_INT, next, 1, &withdrawn, 1, MPI_INT, previous, 1, WORLD,
                   MPI_STATUS_IGNORE);
      MPI_Iprobe(previous, 0, WORLD, &found, MPI_STATUS_IGNORE);
      CHECK_EQ(found, !withdrawn);
      if (found) MPI_Recv(in, count, MPI_INT, previous, 0, WORLD, MPI_STATUS_IGNORE);
      CONSUME(in, found ? count : 0, previous);
      free(out);
      MPI_Barrier(WORLD);
    }
}
