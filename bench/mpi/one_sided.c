/* Each rank accesses the next one's window, which MPI has allocated or, in the "own" cases, the program.
 *
 * Timed one by one, a target writes its window before a get and reads it after a put. Back to back it cannot
 * know when, so gets see the same data each time, and puts are checked at the end. */
#include "calls.h"

static MPI_Win win;
static MPI_Group origins, targets;
static char *own;
static int created, locked;
static unsigned long offered; /* the seed of the next rank's window */
static double additions;

static long room(void) { return (long)(current->copies ?: 1) * bytes; }

static void open_window(int create, int lock) {
  /* Some libraries misplace windows whose lengths are not multiples of 16. */
  long length = (room() + 15) / 16 * 16;
  created = create, locked = lock, additions = 0;
  if (created) MPI_Win_create(own = allocate(length), length, 1, MPI_INFO_NULL, WORLD, &win);
  else MPI_Win_allocate(length, 1, MPI_INFO_NULL, WORLD, &own, &win);
  if (locked) MPI_Win_lock_all(0, win);
  if (current->step == 8) fill_doubles(own, bytes, 0);
  else fill(own, room(), seed(rank, 0));
  offered = seed(next, 0);
  if (locked) MPI_Win_sync(win);
  MPI_Barrier(WORLD);
}

static void open_allocated(void) { open_window(0, 1); }
static void open_created(void) { open_window(1, 1); }
static void open_unlocked(void) { open_window(0, 0); }

static void close_window(void) {
  MPI_Barrier(WORLD);
  back_to_back = 0;
  if (current->check) current->check();
  if (locked) MPI_Win_unlock_all(win);
  MPI_Win_free(&win);
  if (created) release(own);
}

static void write_put(void) { fill(out, room(), seed(rank, 0)); }
static inline void put_block(int at) { MPI_Put(out + at, bytes, MPI_BYTE, next, at, bytes, MPI_BYTE, win); }
static void put(void) { put_block(0), MPI_Win_flush(next, win); }

static void put_window(void) {
  for (int i = 0; i < WINDOW; i++) put_block(i * bytes);
  MPI_Win_flush(next, win);
}

static void check_put(void) {
  if (back_to_back) return;
  if (locked) MPI_Win_sync(win);
  expect(own, room(), seed(previous, 0));
}

static void write_get(void) {
  if (back_to_back) {
    fill(in, bytes, ~offered);
    return;
  }
  fill(own, bytes, seed(rank, 0));
  offered = seed(next, 0);
  MPI_Win_sync(win);
}

static void get(void) {
  MPI_Get(in, bytes, MPI_BYTE, next, 0, bytes, MPI_BYTE, win), MPI_Win_flush(next, win);
}
static void check_get(void) { expect(in, bytes, offered); }

static void write_addends(void) {
  additions++;
  for (int i = 0; i < bytes / 8; i++) ((double *)out)[i] = 1;
}

static void accumulate(void) {
  MPI_Accumulate(out, bytes / 8, MPI_DOUBLE, next, 0, bytes / 8, MPI_DOUBLE, MPI_SUM, win);
  MPI_Win_flush(next, win);
}

static void check_accumulate(void) {
  if (back_to_back) return;
  MPI_Win_sync(win);
  expect_doubles(own, bytes, additions, 1);
}

static void fetch(void) {
  MPI_Fetch_and_op(out, in, MPI_DOUBLE, next, 0, MPI_SUM, win), MPI_Win_flush(next, win);
}

static void get_accumulate(void) {
  int count = bytes / 8;
  MPI_Get_accumulate(out, count, MPI_DOUBLE, in, count, MPI_DOUBLE, next, 0, count, MPI_DOUBLE, MPI_SUM, win);
  MPI_Win_flush(next, win);
}

static void check_fetched(void) { expect_doubles(in, bytes, additions - 1, 1); }

/* The word counts up from the zero that `fill_doubles` left. */
static void swap(void) {
  long expected = additions++, raised = expected + 1;
  MPI_Compare_and_swap(&raised, &expected, in, MPI_LONG, next, 0, win);
  MPI_Win_flush(next, win);
}

static void check_swap(void) { expect(in, 8, (long)additions - 1); }

static void fence(void) {
  MPI_Win_fence(MPI_MODE_NOPRECEDE, win), put_block(0), MPI_Win_fence(MPI_MODE_NOSUCCEED, win);
}

static void lock(void) {
  MPI_Win_lock(MPI_LOCK_EXCLUSIVE, next, 0, win), put_block(0), MPI_Win_unlock(next, win);
}

static void open_groups(void) {
  MPI_Group all;
  open_unlocked();
  MPI_Comm_group(WORLD, &all);
  MPI_Group_incl(all, 1, &previous, &origins), MPI_Group_incl(all, 1, &next, &targets);
  MPI_Group_free(&all);
}

static void close_groups(void) { MPI_Group_free(&origins), MPI_Group_free(&targets), close_window(); }

static void post_and_start(void) {
  MPI_Win_post(origins, 0, win), MPI_Win_start(targets, 0, win);
  put_block(0);
  MPI_Win_complete(win), MPI_Win_wait(win);
}

#define TRAITS .traits = NEEDS_TARGET | HOST_ONLY
#define BOTH_WINDOWS(name, title, write, call, check, ...)                                                   \
  {name, title ", allocated window", write, call, check, open_allocated, close_window, TRAITS, __VA_ARGS__}, \
  {                                                                                                          \
    name "-own", title ", created window", write, call, check, open_created, close_window, TRAITS,           \
        __VA_ARGS__                                                                                          \
  }

const struct benchmark one_sided[] = {
    BOTH_WINDOWS("put", "Put and flush", write_put, put, check_put, .crossings = 1),
    BOTH_WINDOWS("get", "Get and flush", write_get, get, check_get, .crossings = 1),
    BOTH_WINDOWS("puts", "48 puts and a flush", write_put, put_window, check_put, .only = 16,
                 .copies = WINDOW),
    BOTH_WINDOWS("acc", "Accumulate and flush", write_addends, accumulate, check_accumulate, .step = 8),
    BOTH_WINDOWS("get-acc", "Get_accumulate and flush", write_addends, get_accumulate, check_fetched,
                 .step = 8, .largest = 1 << 20),
    BOTH_WINDOWS("fetch", "Fetch_and_op and flush", write_addends, fetch, check_fetched, .only = 8,
                 .step = 8),
    BOTH_WINDOWS("swap", "Compare_and_swap and flush", NULL, swap, check_swap, .only = 8, .step = 8),
    {"fence", "Put between fences", write_put, fence, check_put, open_unlocked, close_window,
     .largest = 1 << 20, TRAITS},
    {"lock", "Lock, put and unlock", write_put, lock, check_put, open_unlocked, close_window,
     .largest = 1 << 20, TRAITS},
    {"pscw", "Put between Start and Complete", write_put, post_and_start, check_put, open_groups,
     close_groups, .largest = 1 << 20, TRAITS},
    {0},
};
