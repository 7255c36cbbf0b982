/* Puts, gets and accumulates, on each kind of window. */
#include "../window.h"

TEST(every_size_dense_and_spaced) {
  MPI_Datatype spaced;
  MPI_Type_create_resized(MPI_INT, 0, 2 * sizeof(int), &spaced);
  MPI_Type_commit(&spaced);
  EACH_FLAVOR(flavor)
    for (int step = 1; step <= 2; step++)
      EACH_COUNT(count) {
        Window window = open_window(flavor, step * count + 1);
        MPI_Win win = window.win;
        MPI_Datatype type = step == 2 ? spaced : MPI_INT;
        MPI_Aint start = at(&window, next, 0);
        int *data = filled(count, rank), *back = blank(count), *before = blank(count);
        MPI_Win_fence(MPI_MODE_NOPRECEDE, win);
        MPI_Put(data, count, MPI_INT, next, start, count, type, win);
        MPI_Win_fence(0, win);
        MPI_Get(back, count, MPI_INT, next, start, count, type, win);
        MPI_Win_fence(MPI_MODE_NOSTORE, win);
        MPI_Get_accumulate(data, count, MPI_INT, before, count, MPI_INT, next, start, count, type, MPI_SUM,
                           win);
        MPI_Accumulate(data, count, MPI_INT, next, start, count, type, MPI_SUM, win);
        MPI_Win_fence(MPI_MODE_NOSUCCEED, win);
        CHECK_EACH(window.own, step * count + 1,
                   i % step || i == step * count ? BLANK : 3 * pattern(previous, i / step));
        CONSUME(back, count, rank);
        CONSUME(before, count, rank);
        free(data), close_window(&window);
      }
  MPI_Type_free(&spaced);
}

TEST(requests_and_a_type_freed_early) {
  enum { COUNT = 50021 };
  EACH_FLAVOR(flavor) {
    Window window = open_window(flavor, 2 * COUNT);
    MPI_Win win = window.win;
    MPI_Aint start = at(&window, next, 0);
    MPI_Datatype type;
    MPI_Request request;
    int *data = filled(COUNT, rank), *back = blank(2 * COUNT);
    MPI_Type_vector(COUNT, 1, 2, MPI_INT, &type);
    MPI_Win_lock(MPI_LOCK_EXCLUSIVE, next, 0, win);
    MPI_Rput(data, COUNT, MPI_INT, next, start, 1, committed(&type), win, &request);
    MPI_Wait(&request, MPI_STATUS_IGNORE);
    MPI_Win_flush(next, win);
    MPI_Raccumulate(data, COUNT, MPI_INT, next, start, 1, type, MPI_SUM, win, &request);
    MPI_Type_free(&type);
    MPI_Wait(&request, MPI_STATUS_IGNORE);
    memset(data, 0, COUNT * sizeof(int));
    MPI_Win_flush(next, win);
    MPI_Rget(back, 2 * COUNT, MPI_INT, next, start, 2 * COUNT, MPI_INT, win, &request);
    MPI_Wait(&request, MPI_STATUS_IGNORE);
    CHECK_EACH(back, 2 * COUNT, i % 2 ? BLANK : 2 * pattern(rank, i / 2));

    MPI_Rput(data, 1, MPI_INT, MPI_PROC_NULL, 0, 1, MPI_INT, win, &request);
    MPI_Wait(&request, MPI_STATUS_IGNORE);
    MPI_Win_unlock(next, win);
    free(data), free(back), close_window(&window);
  }
}

TEST(atomics_lose_nothing) {
  enum { ROUNDS = 100 };
  EACH_FLAVOR(flavor) {
    Window window = open_window(flavor, 2);
    MPI_Win win = window.win;
    long tickets = 0;
    MPI_Win_lock_all(0, win);
    for (int round = 0, one = 1, guess = BLANK, seen; round < ROUNDS; round++) {
      MPI_Fetch_and_op(&one, &seen, MPI_INT, 0, at(&window, 0, 0), MPI_SUM, win);
      MPI_Win_flush(0, win);
      tickets += seen - BLANK;
      for (int won = 0; !won; won = seen == guess, guess = seen) {
        int raised = guess + 1;
        MPI_Compare_and_swap(&raised, &guess, &seen, MPI_INT, 0, at(&window, 0, 1), win);
        MPI_Win_flush(0, win);
      }
    }
    MPI_Win_unlock_all(win);
    MPI_Allreduce(MPI_IN_PLACE, &tickets, 1, MPI_LONG, MPI_SUM, WORLD);
    CHECK_EQ(tickets, ROUNDS * ranks * (ROUNDS * ranks - 1) / 2);
    MPI_Win_fence(0, win);
    if (rank == 0) CHECK_EACH(window.own, 2, BLANK + ROUNDS * ranks);
    close_window(&window);
  }
}

TEST(accumulates_keep_their_order) {
  EACH_FLAVOR(flavor) {
    Window window = open_window(flavor, 2);
    MPI_Win win = window.win;
    MPI_Aint start = at(&window, next, 0);
    int pairs[][2] = {{5, 9}, {5, 2}, {4, 1}}, seen[2];
    MPI_Win_fence(0, win);
    MPI_Accumulate(pairs[0], 1, MPI_2INT, next, start, 1, MPI_2INT, MPI_REPLACE, win);
    for (int i = 1; i < 3; i++)
      MPI_Accumulate(pairs[i], 1, MPI_2INT, next, start, 1, MPI_2INT, MPI_MAXLOC, win);
    MPI_Get_accumulate(NULL, 0, MPI_DATATYPE_NULL, seen, 1, MPI_2INT, next, start, 1, MPI_2INT, MPI_NO_OP,
                       win);
    MPI_Win_fence(0, win);
    CHECK_EACH(seen, 2, pairs[1][i]);
    close_window(&window);
  }
}
