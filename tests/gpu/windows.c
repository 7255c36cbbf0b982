/* One-sided accesses from, to and between GPU buffers. */
#include "memory.h"

static MPI_Win expose(Memory memory) {
  MPI_Win win;
  MPI_Win_create(memory.at, memory.bytes, sizeof(int), MPI_INFO_NULL, WORLD, &win);
  return win;
}

/* Uses every `step`th int of the next rank's window. */
static void put_get_and_accumulate(Kind origin, Kind target, int count, int step) {
  Memory exposed = ints(target, count * step, BLANK, 0), data = ints(origin, count, rank, 0);
  Memory back = ints(origin, count, BLANK, 0), before = ints(origin, count, BLANK, 0);
  MPI_Datatype type;
  MPI_Type_vector(count, 1, step, MPI_INT, &type);
  MPI_Win win = expose(exposed);
  MPI_Win_fence(0, win);
  MPI_Put(data.at, count, MPI_INT, next, 0, 1, committed(&type), win);
  MPI_Win_fence(0, win);
  MPI_Get(back.at, count, MPI_INT, next, 0, 1, type, win);
  MPI_Win_fence(0, win);
  MPI_Get_accumulate(data.at, count, MPI_INT, before.at, count, MPI_INT, next, 0, 1, type, MPI_SUM, win);
  MPI_Win_fence(MPI_MODE_NOSUCCEED, win);
  int *sums = taken(exposed);
  CHECK_EACH(sums, count * step, i % step ? BLANK : 2 * pattern(previous, i / step));
  EXPECT(back, count, rank);
  EXPECT(before, count, rank);
  MPI_Win_free(&win), MPI_Type_free(&type);
  free(sums), release(data);
}

TEST(every_pair_of_kinds) {
  EACH_KIND(origin)
    EACH_KIND(target) put_get_and_accumulate(origin, target, 5003, 1);
}

TEST(sizes_and_derived_types) {
  for (int count = 1; count < 200000; count *= 20)
    for (int step = 1; step <= 2; step++) put_get_and_accumulate(DEVICE, DEVICE, count, step);
}

TEST(requests_and_gaps_on_both_sides) {
  enum { COUNT = 100003 };
  Memory exposed = ints(DEVICE, 2 * COUNT, BLANK, 4), data = ints(DEVICE, 2 * COUNT, rank, 0);
  Memory back = ints(DEVICE, 2 * COUNT, BLANK, 8);
  MPI_Datatype even;
  MPI_Request request;
  MPI_Type_vector(COUNT, 1, 2, MPI_INT, &even);
  MPI_Win win = expose(exposed);
  MPI_Win_lock(MPI_LOCK_EXCLUSIVE, next, 0, win);
  MPI_Put(data.at, 1, committed(&even), next, 1, 1, even, win);
  MPI_Win_flush(next, win);
  MPI_Rget(back.at, 2 * COUNT, MPI_INT, next, 0, 2 * COUNT, MPI_INT, win, &request);
  MPI_Wait(&request, MPI_STATUS_IGNORE);
  int *got = taken(back);
  CHECK_EACH(got, 2 * COUNT, i % 2 ? pattern(rank, i - 1) : BLANK);
  MPI_Win_unlock(next, win);
  MPI_Win_free(&win), MPI_Type_free(&even);
  free(got), release(data), release(exposed);
}

TEST(gpu_data_and_an_allocated_window) {
  enum { COUNT = 70001 };
  Memory data = ints(DEVICE, COUNT, rank, 0), back = ints(DEVICE, COUNT, BLANK, 0);
  MPI_Win win;
  int *own;
  MPI_Win_allocate(COUNT * sizeof(int), sizeof(int), MPI_INFO_NULL, WORLD, &own, &win);
  MPI_Win_lock(MPI_LOCK_EXCLUSIVE, next, 0, win);
  MPI_Put(data.at, COUNT, MPI_INT, next, 0, COUNT, MPI_INT, win);
  MPI_Win_flush(next, win);
  MPI_Get(back.at, COUNT, MPI_INT, next, 0, COUNT, MPI_INT, win);
  MPI_Win_unlock(next, win);
  EXPECT(back, COUNT, rank);
  MPI_Win_free(&win), release(data);
}

TEST(atomics_on_attached_gpu_memory) {
  enum { ROUNDS = 20 };
  Memory counter = ints(DEVICE, 1, BLANK, 0);
  MPI_Aint address;
  MPI_Win win;
  MPI_Win_create_dynamic(MPI_INFO_NULL, WORLD, &win);
  MPI_Win_attach(win, counter.at, counter.bytes);
  MPI_Get_address(counter.at, &address);
  MPI_Bcast(&address, 1, MPI_AINT, 0, WORLD);
  int one = 1, seen, total = BLANK + ROUNDS * ranks, zero = 0;
  MPI_Win_lock_all(0, win);
  for (int round = 0; round < ROUNDS; round++) {
    MPI_Fetch_and_op(&one, &seen, MPI_INT, 0, address, MPI_SUM, win);
    MPI_Win_flush(0, win);
  }
  barrier();
  MPI_Compare_and_swap(&zero, &total, &seen, MPI_INT, 0, address, win);
  MPI_Win_unlock_all(win);
  int winners = seen == total;
  MPI_Allreduce(MPI_IN_PLACE, &winners, 1, MPI_INT, MPI_SUM, WORLD);
  CHECK_EQ(winners, 1);
  MPI_Win_free(&win), release(counter);
}
