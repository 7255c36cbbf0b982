/* Long data, which a network may move without frames, keeps its order among the short. */
#include "../check.h"

enum { COUNT = 100003 };

TEST(either_side_of_a_message_may_be_scattered_or_too_short) {
  MPI_Datatype spaced;
  MPI_Type_vector(COUNT, 1, 2, MPI_INT, &spaced);
  MPI_Type_commit(&spaced);
  int *out = filled(2 * COUNT, rank), *in = blank(2 * COUNT);
  MPI_Sendrecv(out, COUNT, MPI_INT, next, 0, in, 1, spaced, previous, 0, WORLD, MPI_STATUS_IGNORE);
  for (int at = 0; at < COUNT; at++) CHECK_EQ(in[2 * at], pattern(previous, at));
  MPI_Sendrecv(out, 1, spaced, next, 0, in, COUNT, MPI_INT, previous, 0, WORLD, MPI_STATUS_IGNORE);
  for (int at = 0; at < COUNT; at++) CHECK_EQ(in[at], pattern(previous, 2 * at));

  MPI_Comm_set_errhandler(WORLD, MPI_ERRORS_RETURN);
  in[COUNT] = -1;
  CHECK_CLASS(MPI_Sendrecv(out, 2 * COUNT, MPI_INT, next, 0, in, COUNT, MPI_INT, previous, 0, WORLD,
                           MPI_STATUS_IGNORE),
              MPI_ERR_TRUNCATE);
  MPI_Comm_set_errhandler(WORLD, MPI_ERRORS_ARE_FATAL);
  CONSUME(in, COUNT, previous);
  MPI_Type_free(&spaced);
  free(out);
}

/* MPI does not order these accesses, but OpenSHMEM's fence counts on Weft doing so. */
TEST(long_and_short_accesses_keep_their_order) {
  int *own = blank(COUNT), *data = filled(COUNT, rank), *back = blank(COUNT), early = -2, late = -1;
  MPI_Win window;
  MPI_Win_create(own, COUNT * sizeof(int), sizeof(int), MPI_INFO_NULL, WORLD, &window);
  MPI_Win_lock_all(0, window);
  for (int round = 0; round < 10; round++) {
    MPI_Put(&early, 1, MPI_INT, next, 0, 1, MPI_INT, window);
    MPI_Put(data, COUNT, MPI_INT, next, 0, COUNT, MPI_INT, window);
    MPI_Put(&late, 1, MPI_INT, next, COUNT - 1, 1, MPI_INT, window);
    MPI_Get(back, COUNT, MPI_INT, next, 0, COUNT, MPI_INT, window);
    MPI_Win_flush(next, window);
    CHECK_EQ(back[COUNT - 1], late);
    for (int at = 0; at < COUNT - 1; at++) CHECK_EQ(back[at], pattern(rank, at));
  }
  MPI_Win_unlock_all(window);
  MPI_Win_free(&window);
  CONSUME(own, COUNT - 1, previous);
  free(data), free(back);
}
