/* Windows: their kinds, what describes them, and each way to open an epoch. */
#include "../window.h"

TEST(attributes_name_group_and_hints) {
  EACH_FLAVOR(flavor) {
    Window window = open_window(flavor, 5 + rank);
    MPI_Win win = window.win;
    int found, *number, length, comparison, dynamic = flavor == MPI_WIN_FLAVOR_DYNAMIC;
    MPI_Aint *size;
    void *base;
    MPI_Win_get_attr(win, MPI_WIN_BASE, &base, &found);
    CHECK(found && base == (dynamic ? MPI_BOTTOM : window.own));
    MPI_Win_get_attr(win, MPI_WIN_SIZE, &size, &found);
    CHECK_EQ(*size, dynamic ? 0 : (5 + rank) * sizeof(int));
    MPI_Win_get_attr(win, MPI_WIN_DISP_UNIT, &number, &found);
    CHECK_EQ(*number, dynamic ? 1 : sizeof(int));
    MPI_Win_get_attr(win, MPI_WIN_CREATE_FLAVOR, &number, &found);
    CHECK_EQ(*number, flavor);
    MPI_Win_get_attr(win, MPI_WIN_MODEL, &number, &found);
    CHECK_EQ(*number, MPI_WIN_UNIFIED);
    CHECK(MPI_Win_f2c(MPI_Win_c2f(win)) == win);

    char text[MPI_MAX_OBJECT_NAME];
    MPI_Win_set_name(win, "halo");
    MPI_Win_get_name(win, text, &length);
    CHECK(length == 4 && !strcmp(text, "halo"));

    MPI_Group ours, world;
    MPI_Win_get_group(win, &ours), MPI_Comm_group(WORLD, &world);
    MPI_Group_compare(ours, world, &comparison);
    CHECK_EQ(comparison, MPI_IDENT);
    MPI_Group_free(&ours), MPI_Group_free(&world);

    MPI_Info hints;
    MPI_Win_get_info(win, &hints);
    MPI_Info_get(hints, "no_locks", sizeof text - 1, text, &found);
    CHECK(!found || !strcmp(text, "false"));
    MPI_Info_free(&hints);
    close_window(&window);
  }
}

static int count_deletion(MPI_Win win, int key, void *value, void *state) { return ++*(int *)value, 0; }

static void note_error(MPI_Win *win, int *code, ...) { MPI_Win_set_name(*win, "failed"); }

TEST(keys_and_error_handlers) {
  Window window = open_window(MPI_WIN_FLAVOR_CREATE, 1);
  int key, deletions = 0, length;
  char name[MPI_MAX_OBJECT_NAME];
  MPI_Errhandler handler;
  MPI_Win_create_errhandler(note_error, &handler);
  MPI_Win_set_errhandler(window.win, handler);
  MPI_Errhandler_free(&handler);
  MPI_Win_call_errhandler(window.win, MPI_ERR_OTHER);
  MPI_Win_get_name(window.win, name, &length);
  CHECK(!strcmp(name, "failed"));

  MPI_Win_create_keyval(MPI_WIN_NULL_COPY_FN, count_deletion, &key, NULL);
  MPI_Win_set_attr(window.win, key, &deletions);
  MPI_Win_delete_attr(window.win, key);
  MPI_Win_set_attr(window.win, key, &deletions);
  MPI_Win_free_keyval(&key);
  close_window(&window);
  CHECK(deletions == 2 && window.win == MPI_WIN_NULL);
}

TEST(shared_parts_follow_each_other) {
  MPI_Comm node;
  MPI_Win win;
  MPI_Aint size;
  int *own, *first, unit;
  MPI_Comm_split_type(WORLD, MPI_COMM_TYPE_SHARED, 0, MPI_INFO_NULL, &node);
  int me = rank_in(node), last = size_of(node) - 1;
  /* Rank r has r ints, so rank 1's come first. */
  MPI_Win_allocate_shared(me * sizeof(int), sizeof(int), MPI_INFO_NULL, node, &own, &win);
  MPI_Win_shared_query(win, MPI_PROC_NULL, &size, &unit, &first);
  CHECK_EQ(size, last ? sizeof(int) : 0);
  CHECK(me == 0 || own == first + me * (me - 1) / 2);
  MPI_Win_lock_all(MPI_MODE_NOCHECK, win);
  for (int i = 0; i < me; i++) own[i] = pattern(0, own - first + i);
  MPI_Win_sync(win), MPI_Barrier(node), MPI_Win_sync(win);
  CHECK_EACH(first, last * (last + 1) / 2, pattern(0, i));
  MPI_Win_unlock_all(win);
  MPI_Win_free(&win), MPI_Comm_free(&node);
}

static MPI_Group group_of(int member) {
  MPI_Group world, group;
  MPI_Comm_group(WORLD, &world);
  MPI_Group_incl(world, 1, &member, &group);
  MPI_Group_free(&world);
  return group;
}

/* Each rank overwrites its part between epochs, so a put that came early would be lost. */
TEST(post_start_complete_and_wait) {
  MPI_Group origin = group_of(previous), target = group_of(next);
  EACH_FLAVOR(flavor) {
    Window window = open_window(flavor, 1);
    for (int round = 0; round < 30; round++) {
      int value = pattern(rank, round), assert = round % 3 ? 0 : MPI_MODE_NOCHECK;
      *window.own = BLANK;
      MPI_Win_post(origin, assert, window.win);
      if (assert) barrier();
      MPI_Win_start(target, assert, window.win);
      MPI_Put(&value, 1, MPI_INT, next, at(&window, next, 0), 1, MPI_INT, window.win);
      MPI_Win_complete(window.win);
      if (round % 2) MPI_Win_wait(window.win);
      for (int done = round % 2; !done;) MPI_Win_test(window.win, &done);
      CHECK_EQ(*window.own, pattern(previous, round));
    }
    close_window(&window);
  }
  MPI_Group_free(&origin), MPI_Group_free(&target);
}

/* Writers keep two words equal, and readers must never see them differ. */
TEST(locks_exclude) {
  enum { ROUNDS = 40 };
  EACH_FLAVOR(flavor) {
    Window window = open_window(flavor, 2);
    MPI_Win win = window.win;
    int seen[2];
    for (int round = 0; round < ROUNDS; round++) {
      MPI_Win_lock(MPI_LOCK_EXCLUSIVE, 0, 0, win);
      MPI_Get(seen, 1, MPI_INT, 0, at(&window, 0, 0), 1, MPI_INT, win);
      MPI_Win_flush_local(0, win);
      seen[0]++;
      for (int word = 0; word < 2; word++) {
        MPI_Put(seen, 1, MPI_INT, 0, at(&window, 0, word), 1, MPI_INT, win);
        MPI_Win_flush(0, win);
      }
      MPI_Win_unlock(0, win);

      round % 2 ? MPI_Win_lock_all(0, win) : MPI_Win_lock(MPI_LOCK_SHARED, 0, 0, win);
      MPI_Get(seen, 2, MPI_INT, 0, at(&window, 0, 0), 2, MPI_INT, win);
      round % 2 ? MPI_Win_unlock_all(win) : MPI_Win_unlock(0, win);
      CHECK_EQ(seen[0], seen[1]);
    }
    MPI_Win_fence(0, win);
    if (rank == 0) CHECK_EACH(window.own, 2, BLANK + ROUNDS * ranks);
    close_window(&window);
  }
}

TEST(a_rank_that_only_polls_its_window_serves_the_others) {
  EACH_FLAVOR(flavor) {
    Window window = open_window(flavor, 3);
    MPI_Win win = window.win;
    MPI_Win_lock_all(0, win);
    for (int way = 0; way < 3; way++) {
      MPI_Accumulate(&rank, 1, MPI_INT, next, at(&window, next, way), 1, MPI_INT, MPI_REPLACE, win);
      MPI_Win_flush_all(win);
      MPI_Request request;
      for (int seen = BLANK; seen != previous;) {
        MPI_Rget_accumulate(NULL, 0, MPI_INT, &seen, 1, MPI_INT, rank, at(&window, rank, way), 1, MPI_INT,
                            MPI_NO_OP, win, &request);
        if (way == 1) MPI_Win_flush_local_all(win);
        if (way == 2) MPI_Win_flush(rank, win);
        MPI_Wait(&request, MPI_STATUS_IGNORE);
      }
    }
    MPI_Win_unlock_all(win);
    close_window(&window);
  }
}

/* A library may give a new window what a freed one had. */
TEST(locks_exclude_in_windows_that_come_and_go) {
  enum { OPEN = 10 };
  MPI_Comm comms[3] = {WORLD};
  MPI_Comm_split(WORLD, 0, -rank, &comms[1]), MPI_Comm_split(WORLD, rank % 2, 0, &comms[2]);
  for (int round = 0; round < 6; round++) {
    int counters[OPEN] = {0}, value;
    MPI_Win wins[OPEN];
    for (int i = 0; i < OPEN; i++)
      MPI_Win_create(&counters[i], sizeof(int), 1, MPI_INFO_NULL, comms[(i + round) % 3], &wins[i]);
    /* Holding all the locks at once would hang if two windows had the same. */
    for (int i = 0; i < OPEN; i++) {
      MPI_Win_lock(MPI_LOCK_EXCLUSIVE, 0, 0, wins[i]);
      MPI_Get(&value, 1, MPI_INT, 0, 0, 1, MPI_INT, wins[i]), MPI_Win_flush(0, wins[i]);
      value++;
      MPI_Put(&value, 1, MPI_INT, 0, 0, 1, MPI_INT, wins[i]), MPI_Win_flush(0, wins[i]);
    }
    for (int i = 0; i < OPEN; i++) MPI_Win_unlock(0, wins[i]);
    for (int i = 0; i < OPEN; i++) {
      MPI_Comm comm = comms[(i + round) % 3];
      MPI_Win_free(&wins[i]);
      CHECK_EQ(counters[i], rank_in(comm) == 0 ? size_of(comm) : 0);
    }
  }
  MPI_Comm_free(&comms[1]), MPI_Comm_free(&comms[2]);
}
