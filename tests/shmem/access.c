/* Puts, gets and signals, and their order. */
#include "check.h"

#include <unistd.h>

/* Open MPI 5.0 lacks it. */
#ifdef OSHMEM_MAJOR_VERSION
#define shmem_signal_wait_until(signal, cmp, value) (shmem_uint64_wait_until(signal, cmp, value), *(signal))
#endif

static long initialised[3] = {5, 6, 7};

TEST(initialised_variables_are_symmetric) {
  CHECK_EQ(shmem_long_g(&initialised[2], next), 7);
  shmem_barrier_all();
  shmem_long_p(&initialised[1], rank, next);
  shmem_barrier_all();
  CHECK_EQ(initialised[1], previous);
}

TEST(every_type) {
  EACH_ARENA(which) {
    long double *room = arena(which, 0);
#define CHECK_TYPE(T, name)                                                                                  \
  {                                                                                                          \
    T *shared = (T *)room, out[3] = {rank + 1, rank + 2, rank + 3}, in[6] = {0};                             \
    room += 16;                                                                                              \
    shmem_##name##_p(shared, rank + 9, next);                                                                \
    shmem_##name##_put(shared + 1, out, 2, next);                                                            \
    shmem_put_nbi(SHMEM_CTX_DEFAULT, shared + 3, out, 1, next);                                              \
    shmem_iput(shared + 5, out, 3, 2, 2, next);                                                              \
    shmem_barrier_all();                                                                                     \
    T wanted[10] = {previous + 9, previous + 1, previous + 2, previous + 1, 0, previous + 1, 0, 0,           \
                    previous + 3};                                                                           \
    CHECK_EACH(shared, 10, wanted[i]);                                                                       \
    CHECK(shmem_g(shared, next) == (T)(rank + 9));                                                           \
    shmem_ctx_##name##_get(SHMEM_CTX_DEFAULT, in, shared + 1, 2, next);                                      \
    shmem_##name##_iget(in + 3, shared + 5, 2, 3, 2, next);                                                  \
    T got[6] = {rank + 1, rank + 2, 0, rank + 1, 0, rank + 3};                                               \
    CHECK_EACH(in, 6, got[i]);                                                                               \
  }
    RMA_TYPES(CHECK_TYPE)
  }
}

TEST(every_size) {
  EACH_ARENA(which) {
    char *shared = arena(which, 0), out[64];
    memset(out, 1, sizeof out);
    shmem_put8(shared, out, 3, next), shmem_put16(shared + 64, out, 3, next);
    shmem_put32(shared + 128, out, 3, next), shmem_put64(shared + 192, out, 3, next);
    shmem_put128(shared + 256, out, 3, next), shmem_iput128(shared + 320, out, 2, 1, 2, next);
    shmem_barrier_all();
    CHECK_EACH(shared, 320, i % 64 < 3 << i / 64);
    CHECK_EACH(shared + 320, 64, i / 16 % 2 == 0);
  }
}

TEST(a_put_frees_its_source_and_a_get_fills_its_destination) {
  EACH_ARENA(which)
    EACH_COUNT(count) {
      int *shared = arena(which, BLANK), *out = filled(count, rank), *in = blank(count), *late = blank(count);
      shmem_putmem(shared, out, count * sizeof(int), next);
      memset(out, 0, count * sizeof(int));
      shmem_barrier_all();
      CHECK_EACH(shared, count + 1, i < count ? pattern(previous, i) : BLANK);
      shmem_get(in, shared, count, next);
      CONSUME(in, count, rank);
      shmem_get_nbi(late, shared, count, next);
      shmem_quiet();
      CONSUME(late, count, rank);
      free(out);
    }
}

TEST(long_strides_in_both_directions) {
  enum { COUNT = 20011 };
  EACH_ARENA(which) {
    int *shared = arena(which, BLANK), *out = filled(COUNT, rank), *in = blank(COUNT);
    shmem_int_iput(shared, out, 3, 1, COUNT, next);
    shmem_barrier_all();
    CHECK_EACH(shared, 3 * COUNT, i % 3 ? BLANK : pattern(previous, i / 3));
    shmem_int_iget(in + COUNT - 1, shared + 3 * (COUNT - 1), -1, -3, COUNT, next);
    CONSUME(in, COUNT, rank);
    free(out);
  }
}

TEST(nothing_needs_no_pointers) {
  shmem_putmem(NULL, NULL, 0, next), shmem_getmem_nbi(NULL, NULL, 0, next);
  shmem_int_iput(NULL, NULL, 1, 1, 0, next);
  uint64_t *signal = arena(0, 0);
  shmem_putmem_signal(NULL, NULL, 0, signal, 3, SHMEM_SIGNAL_SET, next);
  CHECK_EQ(shmem_signal_wait_until(signal, SHMEM_CMP_NE, 0), 3);
}

/* The data and its flag lie in each pair of arenas, since a store could overtake a message. */
TEST(a_flag_never_overtakes_its_data) {
  enum { ROUNDS = 90 };
  EACH_ARENA(data_in)
    EACH_ARENA(flag_in) {
      int *data = (int *)arena(data_in, 0) + 16;
      uint64_t *flag = arena(flag_in, 0);
      for (int round = 1; round <= ROUNDS; round++) {
        int count = COUNTS[1 + round % 7], *out = filled(count, round);
        if (round % 3 == 0) shmem_put_signal(data, out, count, flag, round, SHMEM_SIGNAL_SET, next);
        if (round % 3 == 1) shmem_put_signal_nbi(data, out, count, flag, 1, SHMEM_SIGNAL_ADD, next);
        if (round % 3 == 2) shmem_put_nbi(data, out, count, next), shmem_fence(), shmem_p(flag, round, next);
        CHECK_EQ(shmem_signal_wait_until(flag, SHMEM_CMP_GE, round), round);
        CHECK_EACH(data, count, pattern(round, i));
        CHECK_EQ(shmem_signal_fetch(flag), round);
        shmem_barrier_all();
        free(out);
      }
    }
}

TEST(accesses_complete_while_the_target_is_outside_the_library) {
  EACH_ARENA(which) {
    volatile long *shared = arena(which, 0);
    if (rank == 0) {
      shmem_long_p((long *)shared + 1, 11, next), shmem_quiet();
      CHECK_EQ(shmem_long_atomic_fetch_add((long *)shared + 1, 1, next), 11);
      CHECK_EQ(shmem_long_g((long *)shared + 1, next), 12);
      shmem_long_p((long *)shared, 1, next);
    }
    if (previous == 0)
      while (!*shared) usleep(100);
  }
}

TEST(pointers_and_accessibility) {
  int local, *heap = arena(0, 0), *theirs = shmem_ptr(heap + 1, next);
  CHECK(shmem_pe_accessible(ranks - 1) && !shmem_pe_accessible(ranks) && !shmem_pe_accessible(-1));
  CHECK(shmem_addr_accessible(heap, next) && shmem_addr_accessible(static_arena, next));
  CHECK(!shmem_addr_accessible(&local, next) && !shmem_addr_accessible(heap, ranks));
  CHECK(shmem_ptr(heap, rank) == heap && shmem_ptr(static_arena, rank) == static_arena);
  CHECK(!shmem_ptr(&local, next));
  CHECK_EQ(theirs != NULL, shmem_team_translate_pe(WORLD, next, SHMEM_TEAM_SHARED) >= 0);
  if (theirs) *theirs = rank + 1;
  shmem_barrier_all();
  if (theirs) CHECK_EQ(heap[1], previous + 1);
}
