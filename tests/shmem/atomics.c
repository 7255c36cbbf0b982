/* Atomic operations, locks, and waiting. */
#include "check.h"

TEST(every_operation_on_every_type) {
  EACH_ARENA(which) {
    uint64_t *room = arena(which, 0);
#define EXTENDED(T, name)                                                                                    \
  {                                                                                                          \
    T *word = (T *)room++, got[2];                                                                           \
    shmem_##name##_atomic_set(word, 7, next), shmem_fence();                                                 \
    CHECK(shmem_atomic_swap(word, (T)4.5, next) == 7);                                                       \
    CHECK(shmem_atomic_fetch(word, next) == (T)4.5);                                                         \
    shmem_atomic_swap_nbi(got, word, 9, next), shmem_quiet();                                                \
    shmem_ctx_##name##_atomic_fetch_nbi(SHMEM_CTX_DEFAULT, got + 1, word, next), shmem_quiet();              \
    CHECK(got[0] == (T)4.5 && got[1] == 9);                                                                  \
  }
#define ARITHMETIC(T, name)                                                                                  \
  {                                                                                                          \
    T *word = (T *)room++, got[3];                                                                           \
    shmem_##name##_atomic_add(word, (T) - 3, next), shmem_atomic_inc(word, next), shmem_fence();             \
    CHECK(shmem_atomic_compare_swap(word, 5, 6, next) == (T) - 2);                                           \
    CHECK(shmem_atomic_compare_swap(word, (T) - 2, 6, next) == (T) - 2);                                     \
    CHECK(shmem_atomic_fetch_inc(word, next) == 6 && shmem_atomic_fetch_add(word, 3, next) == 7);            \
    shmem_atomic_fetch_inc_nbi(got, word, next), shmem_quiet();                                              \
    shmem_atomic_fetch_add_nbi(got + 1, word, 2, next), shmem_quiet();                                       \
    shmem_atomic_compare_swap_nbi(SHMEM_CTX_DEFAULT, got + 2, word, 13, 1, next), shmem_quiet();             \
    CHECK(got[0] == 10 && got[1] == 11 && got[2] == 13 && shmem_g(word, next) == 1);                         \
  }
#define BITWISE(T, name)                                                                                     \
  {                                                                                                          \
    T *word = (T *)room++, got[3];                                                                           \
    shmem_##name##_atomic_or(word, 15, next), shmem_fence(), shmem_atomic_and(word, 29, next);               \
    shmem_fence(), shmem_atomic_xor(word, 3, next), shmem_fence();                                           \
    CHECK(shmem_atomic_fetch_or(word, 3, next) == 14 && shmem_atomic_fetch_and(word, 22, next) == 15);       \
    CHECK(shmem_atomic_fetch_xor(word, 3, next) == 6);                                                       \
    shmem_atomic_fetch_or_nbi(got, word, 3, next), shmem_quiet();                                            \
    shmem_atomic_fetch_and_nbi(got + 1, word, 14, next), shmem_quiet();                                      \
    shmem_atomic_fetch_xor_nbi(got + 2, word, 3, next), shmem_quiet();                                       \
    CHECK(got[0] == 5 && got[1] == 7 && got[2] == 6 && shmem_g(word, next) == 5);                            \
  }
    EXTENDED_TYPES(EXTENDED);
    AMO_TYPES(ARITHMETIC);
    BIT_TYPES(BITWISE);
  }
}

TEST(no_ticket_is_drawn_twice) {
  enum { DRAWS = 300 };
  EACH_ARENA(which) {
    int *shared = arena(which, 0), *drawn = shared + 1;
    for (int i = 0; i < DRAWS; i++) shmem_atomic_inc(drawn + shmem_atomic_fetch_inc(shared, 0), 0);
    shmem_barrier_all();
    if (rank == 0) CHECK_EACH(drawn, DRAWS * ranks + 1, i < DRAWS * ranks);
  }
}

TEST(a_lock_admits_one_at_a_time) {
  enum { TURNS = 60 };
  EACH_ARENA(lock_in)
    EACH_ARENA(counter_in) {
      long *lock = arena(lock_in, 0), *counter = (long *)arena(counter_in, 0) + 1;
      for (int i = 0; i < TURNS; i++) {
        if (i % 4) shmem_set_lock(lock);
        else
          while (shmem_test_lock(lock)) continue;
        shmem_p(counter, shmem_g(counter, ranks - 1) + 1, ranks - 1);
        shmem_clear_lock(lock);
      }
      shmem_barrier_all();
      CHECK_EQ(shmem_g(counter, ranks - 1), TURNS * ranks);
      CHECK_EQ(*lock, 0);
      shmem_barrier_all();
      if (rank == 0) shmem_set_lock(lock);
      shmem_barrier_all();
      CHECK_EQ(shmem_test_lock(lock), 1);
      shmem_barrier_all();
      if (rank == 0) shmem_clear_lock(lock);
    }
}

TEST(comparisons_respect_each_types_sign) {
  const int cmp[] = {SHMEM_CMP_EQ, SHMEM_CMP_NE, SHMEM_CMP_GT, SHMEM_CMP_GE, SHMEM_CMP_LT, SHMEM_CMP_LE};
  uint64_t *room = arena(0, 0);
#define COMPARE(T, name)                                                                                     \
  {                                                                                                          \
    T *word = (T *)room++, value = (T) - 2, others[] = {1, (T) - 2, (T) - 3};                                \
    shmem_p(word, value, next);                                                                              \
    shmem_wait_until(word, SHMEM_CMP_NE, 0);                                                                 \
    for (T *other = others; other < others + 3; other++) {                                                   \
      int is[] = {value == *other, value != *other, value > *other,                                          \
                  value >= *other, value < *other,  value <= *other};                                        \
      for (int i = 0; i < 6; i++) CHECK_EQ(shmem_##name##_test(word, cmp[i], *other), is[i]);                \
    }                                                                                                        \
  }
  SYNC_TYPES(COMPARE)
}

TEST(waiting_for_all_any_and_some) {
  int done[ranks], wanted[ranks];
  size_t indices[ranks];
  EACH_ARENA(which)
    for (int way = 0; way < 6; way++) {
      int *flags = arena(which, 0), seen = 0;
      for (int pe = 0; pe < ranks; pe++)
        shmem_atomic_set(flags + rank, rank + 1, pe), done[pe] = 0, wanted[pe] = pe + 1;
      if (way == 0) shmem_wait_until_all(flags, ranks, NULL, SHMEM_CMP_GT, 0), seen = ranks;
      while (seen < ranks) {
        size_t count = 1;
        if (way == 1) *indices = shmem_wait_until_any(flags, ranks, done, SHMEM_CMP_NE, 0);
        if (way == 2) count = shmem_wait_until_some_vector(flags, ranks, indices, done, SHMEM_CMP_EQ, wanted);
        if (way == 3)
          count = (*indices = shmem_test_any_vector(flags, ranks, done, SHMEM_CMP_EQ, wanted)) != SIZE_MAX;
        if (way == 4) count = shmem_test_some(flags, ranks, indices, done, SHMEM_CMP_GE, 1);
        if (way == 5)
          count = 0, seen = ranks * shmem_test_all_vector(flags, ranks, NULL, SHMEM_CMP_EQ, wanted);
        for (size_t i = 0; i < count; i++, seen++) CHECK(!done[indices[i]]++);
      }
      CHECK_EACH(flags, ranks, i + 1);
    }
}

TEST(an_empty_set_is_not_waited_for) {
  int *flags = arena(0, 0), out[2] = {1, 1};
  size_t indices[2];
  shmem_wait_until_all(flags, 2, out, SHMEM_CMP_NE, 0);
  CHECK(shmem_wait_until_any(flags, 2, out, SHMEM_CMP_NE, 0) == SIZE_MAX);
  CHECK_EQ(shmem_wait_until_some(flags, 0, indices, NULL, SHMEM_CMP_NE, 0), 0);
  CHECK_EQ(shmem_test_all(flags, 2, out, SHMEM_CMP_NE, 0), 1);
  CHECK_EQ(shmem_int_test_all(NULL, 0, NULL, SHMEM_CMP_NE, 0), 1);
}

TEST(any_comes_to_every_index) {
  int *flags = arena(0, 0), seen = 0;
  for (int i = 0; i < 64; i++) seen |= 1 << shmem_test_any(flags, 8, NULL, SHMEM_CMP_EQ, 0);
  CHECK_EQ(seen, 255);
}
