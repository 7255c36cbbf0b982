/* Messages and windows in memory from MPI_Alloc_mem, which peers read in place. */
#include "../check.h"

#include <unistd.h>

enum { EAGER = 30011, LONG = 1500007 };

static int *shared(int count, int seed) {
  int *data;
  MPI_Alloc_mem(count * sizeof(int), MPI_INFO_NULL, &data);
  for (int i = 0; i < count; i++) data[i] = pattern(seed, i);
  return data;
}

/* The first messages also map the heaps. */
TEST(every_length_arrives) {
  int *out = shared(LONG, rank), *in = shared(LONG + 1, -1);
  uint64_t state = 5;
  for (int round = 0; round < 40; round++) {
    int count = 8000 + random_below(&state, (LONG - 8000) >> round % 8), skip = round % 3;
    memset(in, 0, (count + 1) * sizeof(int));
    if (round % 2 || ranks == 1) {
      MPI_Sendrecv(out + skip, count - skip, MPI_INT, next, 0, in, count, MPI_INT, previous, 0, WORLD,
                   MPI_STATUS_IGNORE);
    } else {
      if (rank == 0) MPI_Send(out + skip, count - skip, MPI_INT, next, 0, WORLD);
      MPI_Recv(in, count, MPI_INT, previous, 0, WORLD, MPI_STATUS_IGNORE);
      if (rank != 0) MPI_Ssend(out + skip, count - skip, MPI_INT, next, 0, WORLD);
    }
    CHECK_EACH(in, count + 1, i < count - skip ? pattern(previous, i + skip) : 0);
  }
  MPI_Free_mem(out), MPI_Free_mem(in);
}

TEST(a_send_that_would_be_eager_does_not_wait_for_its_receive) {
  int *data = shared(EAGER, rank);
  for (int round = 0; round < 300; round++) {
    data[0] = round;
    MPI_Send(data, EAGER, MPI_INT, next, 1, WORLD);
    data[0] = -1;
    MPI_Recv(data, EAGER, MPI_INT, previous, 1, WORLD, MPI_STATUS_IGNORE);
    CHECK_EQ(data[0], round);
  }
  CHECK_EQ(data[EAGER - 1], pattern((rank + 300 * ranks - 300) % ranks, EAGER - 1));
  MPI_Free_mem(data);
}

TEST(a_receive_may_be_short_or_scattered) {
  int *out = shared(LONG, rank), *in = shared(2 * LONG, 9);
  MPI_Datatype spaced;
  MPI_Type_vector(LONG, 1, 2, MPI_INT, &spaced);
  MPI_Sendrecv(out, LONG, MPI_INT, next, 2, in, 1, committed(&spaced), previous, 2, WORLD, MPI_STATUS_IGNORE);
  CHECK_EACH(in, 2 * LONG, i % 2 ? pattern(9, i) : pattern(previous, i / 2));
  MPI_Comm_set_errhandler(WORLD, MPI_ERRORS_RETURN);
  in[LONG / 2] = -1;
  CHECK_CLASS(
      MPI_Sendrecv(out, LONG, MPI_INT, next, 2, in, LONG / 2, MPI_INT, previous, 2, WORLD, MPI_STATUS_IGNORE),
      MPI_ERR_TRUNCATE);
  CHECK_EACH(in, LONG / 2 + 1, i < LONG / 2 ? pattern(previous, i) : -1);
  MPI_Comm_set_errhandler(WORLD, MPI_ERRORS_ARE_FATAL);
  MPI_Type_free(&spaced), MPI_Free_mem(out), MPI_Free_mem(in);
}

TEST(a_long_sum_is_right) {
  int *terms = shared(LONG, rank), *sum = shared(LONG, -1);
  for (int round = 0; round < 3; round++) {
    memset(sum, 0, LONG * sizeof(int));
    MPI_Allreduce(terms, sum, LONG, MPI_INT, MPI_SUM, WORLD);
    CHECK_EACH(sum, LONG, pattern_sum(ranks, i));
  }
  MPI_Free_mem(terms), MPI_Free_mem(sum);
}

TEST(accumulates_keep_their_order_when_a_window_becomes_mapped) {
  int *own = shared(EAGER, 0), seen[200];
  MPI_Win win;
  MPI_Win_create(own, EAGER * sizeof(int), sizeof(int), MPI_INFO_NULL, WORLD, &win);
  MPI_Win_lock_all(0, win);
  static int values[200];
  for (int i = 0; i < 200; i++) {
    values[i] = i + 1;
    MPI_Fetch_and_op(&values[i], &seen[i], MPI_INT, previous, 0, MPI_REPLACE, win);
    if (i % 7 == 6) MPI_Win_flush(previous, win), usleep(100);
  }
  MPI_Win_unlock_all(win);
  CHECK_EACH(seen, 200, i);
  MPI_Win_free(&win), MPI_Free_mem(own);
}
