/* Teams, their contexts, and collectives on teams and on active sets. */
#include "check.h"

#include <complex.h>

static long sync_array[SHMEM_SYNC_SIZE];
static int work[SHMEM_REDUCE_MIN_WRKDATA_SIZE + 4];

static shmem_team_t strided(shmem_team_t parent, int start, int stride, int size) {
  shmem_team_t team;
  CHECK_EQ(shmem_team_split_strided(parent, start, stride, size, NULL, 0, &team), 0);
  return team;
}

TEST(a_strided_team_numbers_its_own_members) {
  shmem_team_t even = strided(WORLD, 0, 2, (ranks + 1) / 2), back;
  shmem_ctx_t context;
  int *shared = arena(0, BLANK), size = shmem_team_n_pes(even), me = shmem_team_my_pe(even);
  CHECK_EQ(even == SHMEM_TEAM_INVALID, rank % 2);
  CHECK_EQ(me, rank % 2 ? -1 : rank / 2);
  CHECK_EQ(shmem_team_create_ctx(even, 0, &context) != 0, rank % 2);
  CHECK_EQ(shmem_ctx_get_team(context, &back) != 0, rank % 2);
  CHECK(back == even);
  if (me >= 0) {
    CHECK_EQ(shmem_team_translate_pe(even, size - 1, WORLD), 2 * (size - 1));
    CHECK_EQ(shmem_team_translate_pe(WORLD, 1, even), -1);
    shmem_p(context, shared, rank, (me + 1) % size);
    shmem_ctx_quiet(context);
    CHECK_EQ(shmem_sync(even), 0);
    CHECK_EQ(shmem_g(context, (const int *)shared, me), 2 * ((me + size - 1) % size));
    shmem_team_t last = strided(even, size - 1, 1, 1);
    CHECK_EQ(shmem_team_translate_pe(last, 0, WORLD), me == size - 1 ? rank : -1);
    shmem_team_destroy(last);
  }
  shmem_ctx_destroy(context);
  shmem_team_destroy(even);
}

TEST(rows_and_columns) {
  shmem_team_t row, column;
  shmem_team_config_t config = {.num_contexts = 3};
  int *sums = arena(0, 0), in_row = 0, in_column = 0;
  CHECK_EQ(shmem_team_split_2d(WORLD, 2, &config, SHMEM_TEAM_NUM_CONTEXTS, &row, NULL, 0, &column), 0);
  CHECK(shmem_team_my_pe(row) == rank % 2 && shmem_team_my_pe(column) == rank / 2);
  CHECK(!shmem_team_get_config(column, SHMEM_TEAM_NUM_CONTEXTS, &config) && config.num_contexts == 0);
  CHECK(!shmem_team_get_config(row, SHMEM_TEAM_NUM_CONTEXTS, &config) && config.num_contexts == 3);
  sums[2] = rank;
  shmem_sum_reduce(row, sums, sums + 2, 1), shmem_sum_reduce(column, sums + 1, sums + 2, 1);
  for (int pe = 0; pe < ranks; pe++)
    in_row += pe * (pe / 2 == rank / 2), in_column += pe * (pe % 2 == rank % 2);
  CHECK(sums[0] == in_row && sums[1] == in_column);
  shmem_team_destroy(row), shmem_team_destroy(column);
}

TEST(impossible_teams_are_declined) {
  shmem_team_t team = WORLD, other = WORLD;
  CHECK(shmem_team_split_strided(WORLD, 0, 1, ranks + 1, NULL, 0, &team) && team == SHMEM_TEAM_INVALID);
  CHECK(shmem_team_split_strided(SHMEM_TEAM_INVALID, 0, 1, 1, NULL, 0, &team));
  CHECK(shmem_team_split_2d(WORLD, 0, NULL, 0, &team, NULL, 0, &other) && other == SHMEM_TEAM_INVALID);
  CHECK(shmem_int_sum_reduce(SHMEM_TEAM_INVALID, work, work, 1));
}

TEST(data_moves_between_members) {
  EACH_COUNT(count)
    if ((count + ranks) * 3 * ranks * sizeof(int) < ARENA) {
      int *dest = arena(0, BLANK), *source = arena(1, BLANK), root = count % ranks, at = 0;
      for (int i = 0; i < (count + ranks) * 2 * ranks; i++) source[i] = pattern(rank, i);
      CHECK_EQ(shmem_broadcast(WORLD, dest, source, count, root), 0);
      CHECK_EACH(dest, count + 1, i < count ? pattern(root, i) : BLANK);
      CHECK_EQ(shmem_fcollect(WORLD, dest, source, count), 0);
      CHECK_EACH(dest, count * ranks, pattern(i / count, i % count));
      CHECK_EQ(shmem_alltoallmem(WORLD, dest, source, count * sizeof(int)), 0);
      CHECK_EACH(dest, count * ranks, pattern(i / count, rank * count + i % count));
      CHECK_EQ(shmem_collect(WORLD, dest, source, count + rank), 0);
      for (int pe = 0; pe < ranks; at += count + pe++) CHECK_EACH(dest + at, count + pe, pattern(pe, i));
      CHECK_EQ(shmem_alltoalls(WORLD, (int *)arena(0, BLANK), source, 3, 2, count), 0);
      CHECK_EACH(dest, 3 * count * ranks,
                 i % 3 ? BLANK : pattern(i / 3 / count, 2 * (rank * count + i / 3 % count)));
    }
}

TEST(reductions_of_every_type) {
  void *room = arena(0, 0);
#define REDUCE(T, name, op, combine)                                                                         \
  {                                                                                                          \
    T *values = room, wanted = (T) - 1;                                                                      \
    for (int pe = 1; pe < ranks; pe++) {                                                                     \
      T a = wanted, b = pe + 1;                                                                              \
      wanted = combine;                                                                                      \
    }                                                                                                        \
    values[0] = values[2] = rank ? (T)(rank + 1) : (T) - 1;                                                  \
    CHECK(!shmem_##name##_##op##_reduce(WORLD, values + 1, values, 1));                                      \
    CHECK(!shmem_##op##_reduce(WORLD, values + 2, values + 2, 1));                                           \
    CHECK(values[1] == wanted && values[2] == wanted);                                                       \
  }
#define ARITHMETIC(T, name) REDUCE(T, name, sum, a + b) REDUCE(T, name, prod, a *b)
#define ORDERED(T, name)                                                                                     \
  ARITHMETIC(T, name) REDUCE(T, name, max, a > b ? a : b) REDUCE(T, name, min, a < b ? a : b)
#define BITWISE(T, name) REDUCE(T, name, and, a &b) REDUCE(T, name, or, a | b) REDUCE(T, name, xor, a ^ b)
  RMA_TYPES(ORDERED);
  BIT_TYPES(BITWISE);
  BITWISE(unsigned char, uchar);
  BITWISE(int16_t, int16);
  ARITHMETIC(float complex, complexf);
  ARITHMETIC(double complex, complexd);
}

TEST(long_reductions) {
  EACH_COUNT(count) {
    int *values = arena(0, BLANK);
    for (int i = 0; i < count; i++) values[i] = pattern(rank, i);
    shmem_sum_reduce(WORLD, values, values, count);
    CHECK_EACH(values, count + 1, i < count ? pattern_sum(ranks, i) : BLANK);
  }
}

/* The even and the odd PEs work side by side, and then all together. */
TEST(active_sets) {
  for (int log = 1; log >= 0; log--) {
    int start = rank & log, size = (ranks - start + log) >> log, me = rank >> log, total = 0;
    int *dest = arena(0, BLANK), *source = arena(1, BLANK);
#define SET start, log, size
#define PE(member) (start + ((member) << log))
    for (int i = 0; i < 2 * size; i++) source[i] = pattern(rank, i);
    shmem_broadcast32(dest, source, 2, size - 1, SET, sync_array);
    CHECK_EACH(dest, 2, me == size - 1 ? BLANK : pattern(PE(size - 1), i));
    shmem_fcollect64(dest, source, 1, SET, sync_array);
    CHECK_EACH(dest, 2 * size, pattern(PE(i / 2), i % 2));
    shmem_collect32(dest, source, me > 0, SET, sync_array);
    CHECK_EACH(dest, size - 1, pattern(PE(i + 1), 0));
    shmem_alltoall32(dest, source, 2, SET, sync_array);
    CHECK_EACH(dest, 2 * size, pattern(PE(i / 2), 2 * me + i % 2));
    shmem_alltoalls32(dest, source, 1, 2, 1, SET, sync_array);
    CHECK_EACH(dest, size, pattern(PE(i), 2 * me));
    shmem_int_sum_to_all(dest, source, 1, SET, work, sync_array);
    for (int member = 0; member < size; member++) total += pattern(PE(member), 0);
    CHECK_EQ(*dest, total);
    shmem_sync(SET, sync_array);
    shmem_p(source, me, PE((me + 1) % size));
    shmem_barrier(SET, sync_array);
    CHECK_EQ(*source, (me + size - 1) % size);
  }
}
