/* Each of these but the first ends the job. The runner checks what is said. */
#include "check.h"

static long word;

TEST(exhausted) { CHECK(!shmem_malloc(9 << 20) && !shmem_calloc(SIZE_MAX, 2) && shmem_malloc(3 << 20)); }

TEST(bad_pe) {
  if (rank == 1) shmem_long_p(arenas[0], 1, 99);
}

TEST(negative_pe) {
  if (rank == 1) shmem_long_atomic_inc(&word, -1);
}

TEST(not_symmetric) {
  int local = 0;
  if (rank == 1) shmem_int_put(&local, &rank, 1, 2);
}

TEST(past_the_end) {
  if (rank == 1) shmem_long_get(&word, arenas[0], SIZE_MAX / 4, 2);
}

TEST(misaligned) {
  if (rank == 1) shmem_long_atomic_add((long *)((char *)arenas[0] + 4), 1, 2);
}

TEST(waits_in_vain) {
  int local = 0;
  if (rank == 1) shmem_int_wait_until(&local, SHMEM_CMP_NE, 0);
}

TEST(unequal_sizes) { shmem_malloc(rank * 100); }

TEST(freed_twice) {
  shmem_free(arenas[0]);
  if (rank == 1) shmem_free(arenas[0]);
}

TEST(destroyed_team) {
  shmem_team_t old, new;
  shmem_team_split_strided(WORLD, 0, 1, ranks, NULL, 0, &old);
  shmem_team_destroy(old);
  shmem_team_split_strided(WORLD, 0, 1, ranks, NULL, 0, &new);
  if (rank == 1) shmem_team_sync(old);
}

TEST(outside_the_set) {
  if (rank == 1) shmem_barrier(0, 1, 2, &word);
}

TEST(lock_not_held) {
  if (rank == 1) shmem_clear_lock(&word);
}

TEST(too_late) {
  shmem_finalize();
  if (rank == 1) shmem_long_p(&word, 1, 0);
  exit(0);
}

TEST(leaves_early) {
  if (rank == 1) exit(0);
}

TEST(global_exit) {
  if (rank == 1) shmem_global_exit(42);
}
