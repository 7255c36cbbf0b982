/* One-sided calls: what is refused, and what Weft serves though the standard need not. */
#include "../refusal.h"
#include "../window.h"

#include <unistd.h>

static int data[8] = {1, 2, 3, 4, 5, 6, 7, 8}, seen[8];

static Window forgiving(int flavor, long count) {
  Window window = open_window(flavor, count);
  MPI_Win_set_errhandler(window.win, MPI_ERRORS_RETURN);
  return window;
}

TEST(bad_windows) {
  MPI_Win win, stale;
  void *base;
  forgive();
  REFUSED(MPI_Win_create(data, -1, 1, MPI_INFO_NULL, WORLD, &win), MPI_ERR_SIZE, "size is -1");
  REFUSED(MPI_Win_allocate(8, 0, MPI_INFO_NULL, WORLD, &base, &win), MPI_ERR_DISP, "disp_unit is 0");
  CHECK(MPI_Win_allocate(rank ? 8 : 1L << 60, 1, MPI_INFO_NULL, WORLD, &base, &win) != MPI_SUCCESS);
  REFUSED(MPI_Win_fence(0, MPI_WIN_NULL), MPI_ERR_WIN, "MPI_WIN_NULL");

  Window window = forgiving(MPI_WIN_FLAVOR_CREATE, 4);
  REFUSED(MPI_Win_attach(window.win, data, 4), MPI_ERR_RMA_FLAVOR, "MPI_Win_create_dynamic");
  REFUSED(MPI_Win_set_attr(window.win, MPI_WIN_BASE, data), MPI_ERR_KEYVAL, "win_keyval");
  stale = window.win;
  close_window(&window);
  REFUSED(MPI_Win_sync(stale), MPI_ERR_WIN, "freed");

  window = forgiving(MPI_WIN_FLAVOR_DYNAMIC, 4);
  REFUSED(MPI_Win_attach(window.win, window.own + 3, 8), MPI_ERR_RMA_ATTACH, "overlaps");
  REFUSED(MPI_Win_detach(window.win, data), MPI_ERR_RMA_ATTACH, "not attached");
  close_window(&window);
}

TEST(bad_accesses_touch_nothing) {
  EACH_FLAVOR(flavor) {
    Window window = forgiving(flavor, 4);
    MPI_Win win = window.win;
    MPI_Aint start = at(&window, next, 0), last = at(&window, next, 3);
    MPI_Win_lock_all(0, win);
    if (flavor == MPI_WIN_FLAVOR_DYNAMIC) {
      /* Only the target knows what it has attached. */
      MPI_Put(data, 2, MPI_INT, next, last, 2, MPI_INT, win);
      REFUSED(MPI_Win_flush(next, win), MPI_ERR_RMA_RANGE, "not attached");
    } else {
      REFUSED(MPI_Put(data, 2, MPI_INT, next, last, 2, MPI_INT, win), MPI_ERR_RMA_RANGE, "bytes 12 to 20");
      REFUSED(MPI_Get(seen, 1, MPI_INT, next, -1, 1, MPI_INT, win), MPI_ERR_DISP, "target_disp is -1");
      REFUSED(MPI_Fetch_and_op(data, seen, MPI_INT, next, 1L << 62, MPI_SUM, win), MPI_ERR_RMA_RANGE, "disp");
    }
    REFUSED(MPI_Put(data, 1, MPI_INT, 99, start, 1, MPI_INT, win), MPI_ERR_RANK, "target_rank is 99");
    REFUSED(MPI_Put(data, 1, MPI_INT, next, start, -1, MPI_INT, win), MPI_ERR_COUNT, "target_count is -1");
    REFUSED(MPI_Put(NULL, 1, MPI_INT, next, start, 1, MPI_INT, win), MPI_ERR_BUFFER, "origin_addr");
    REFUSED(MPI_Put(data, 2, MPI_INT, next, start, 1, MPI_INT, win), MPI_ERR_TRUNCATE, "8 bytes");
    REFUSED(MPI_Get(seen, 1, MPI_INT, next, start, 2, MPI_INT, win), MPI_ERR_TRUNCATE, "4 bytes");
    REFUSED(MPI_Accumulate(data, 1, MPI_INT, next, start, 1, MPI_INT, MPI_NO_OP, win), MPI_ERR_OP,
            "MPI_NO_OP");
    REFUSED(MPI_Accumulate(data, 1, MPI_INT, next, start, 1, MPI_FLOAT, MPI_SUM, win), MPI_ERR_TYPE,
            "origin");
    REFUSED(MPI_Fetch_and_op(data, seen, MPI_FLOAT, next, start, MPI_BOR, win), MPI_ERR_OP, "not defined");
    REFUSED(MPI_Compare_and_swap(data, data, seen, MPI_FLOAT, next, start, win), MPI_ERR_TYPE, "integer");
    CHECK_EQ(MPI_Win_unlock_all(win), MPI_SUCCESS);
    MPI_Win_fence(0, win);
    CHECK_EACH(window.own, 4, BLANK);
    close_window(&window);
  }
}

TEST(calls_outside_their_epoch) {
  Window window = forgiving(MPI_WIN_FLAVOR_ALLOCATE, 1);
  MPI_Win win = window.win;
  REFUSED(MPI_Put(data, 1, MPI_INT, 0, 0, 1, MPI_INT, win), MPI_ERR_RMA_SYNC, "target_rank is 0");
  REFUSED(MPI_Win_flush(0, win), MPI_ERR_RMA_SYNC, "not locked");
  REFUSED(MPI_Win_flush_local_all(win), MPI_ERR_RMA_SYNC, "no lock");
  REFUSED(MPI_Win_unlock(0, win), MPI_ERR_RMA_SYNC, "not locked");
  REFUSED(MPI_Win_unlock_all(win), MPI_ERR_RMA_SYNC, "MPI_Win_lock_all");
  REFUSED(MPI_Win_complete(win), MPI_ERR_RMA_SYNC, "MPI_Win_start");
  REFUSED(MPI_Win_wait(win), MPI_ERR_RMA_SYNC, "MPI_Win_post");
  REFUSED(MPI_Win_lock(77, 0, 0, win), MPI_ERR_LOCKTYPE, "lock_type is 77");
  REFUSED(MPI_Win_fence(1 << 20, win), MPI_ERR_ASSERT, "assert is 1048576");

  MPI_Win_lock(MPI_LOCK_SHARED, 0, 0, win);
  REFUSED(MPI_Win_lock(MPI_LOCK_SHARED, 0, 0, win), MPI_ERR_RMA_SYNC, "already");
  REFUSED(MPI_Win_fence(0, win), MPI_ERR_RMA_SYNC, "holds a lock");
  REFUSED(MPI_Win_free(&win), MPI_ERR_RMA_SYNC, "holds a lock");
  if (ranks > 1) REFUSED(MPI_Get(seen, 1, MPI_INT, 1, 0, 1, MPI_INT, win), MPI_ERR_RMA_SYNC, "is 1");
  MPI_Win_unlock(0, win);

  MPI_Win_fence(0, win), MPI_Win_fence(MPI_MODE_NOSUCCEED, win);
  REFUSED(MPI_Get(seen, 1, MPI_INT, 0, 0, 1, MPI_INT, win), MPI_ERR_RMA_SYNC, "epoch");
  close_window(&window);
}

TEST(spare_room_large_counts_and_a_result_in_the_operand) {
  EACH_FLAVOR(flavor) {
    Window window = open_window(flavor, 4);
    MPI_Win win = window.win;
    MPI_Aint start = at(&window, next, 0);
    int value = 10, *back = blank(6);
    MPI_Win_lock(MPI_LOCK_EXCLUSIVE, next, 0, win);
    MPI_Put_c(data, 3, MPI_INT, next, start, 4, MPI_INT, win);
    MPI_Win_flush(next, win);
    MPI_Accumulate_c(data, 2, MPI_INT, next, start, 4, MPI_INT, MPI_SUM, win);
    MPI_Fetch_and_op(&value, &value, MPI_INT, next, start, MPI_SUM, win);
    MPI_Win_flush(next, win);
    MPI_Get_c(back, 6, MPI_INT, next, start, 4, MPI_INT, win);
    MPI_Win_unlock(next, win);
    CHECK_EQ(value, 2);
    CHECK_EACH(back, 6, ((int[]){12, 4, 3, BLANK, BLANK, BLANK})[i]);
    free(back), close_window(&window);
  }
}

TEST(an_epoch_ends_while_its_target_is_outside_the_library) {
  EACH_FLAVOR(flavor) {
    Window window = open_window(flavor, 2);
    for (int word = 0; word < 2 && rank == ranks - 1; word++) {
      MPI_Win_lock(MPI_LOCK_EXCLUSIVE, 0, 0, window.win);
      MPI_Accumulate(data, 1, MPI_INT, 0, at(&window, 0, word), 1, MPI_INT, MPI_SUM, window.win);
      MPI_Win_unlock(0, window.win);
    }
    while (rank == 0 && ((volatile int *)window.own)[1] == BLANK) usleep(1000);
    if (rank == 0) CHECK_EACH(window.own, 2, BLANK + 1);
    close_window(&window);
  }
}
