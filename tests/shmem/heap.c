/* The symmetric heap. */
#include "check.h"

#include <unistd.h>

static long resident_bytes(void) {
  long pages;
  FILE *file = fopen("/proc/self/statm", "r");
  CHECK(fscanf(file, "%*d %ld", &pages) == 1 && !fclose(file));
  return pages * sysconf(_SC_PAGESIZE);
}

TEST(blocks_are_aligned_and_symmetric) {
  for (size_t alignment = 8; alignment <= 64 << 20; alignment *= 8) {
    int *block = shmem_align(alignment, 100);
    CHECK(block && (uintptr_t)block % alignment == 0);
    shmem_p(block + 24, rank, next);
    shmem_barrier_all();
    CHECK_EQ(block[24], previous);
  }
}

TEST(calloc_clears_what_was_used_before) {
  for (int count = 1; count < 1 << 20; count *= 7) {
    char *block = shmem_calloc(count, 3);
    CHECK_EACH(block, 3 * count, 0);
    memset(block, 1, 3 * count);
    shmem_free(block);
  }
}

TEST(realloc_keeps_the_contents) {
  int *block = NULL, kept = 0;
  for (int step = 1; step < 12; step++) {
    int count = COUNTS[1 + step * 3 % 8];
    block = shmem_realloc(block, count * sizeof(int));
    CHECK_EACH(block, kept < count ? kept : count, pattern(previous, i));
    CHECK(shmem_malloc_with_hints(1, SHMEM_MALLOC_ATOMICS_REMOTE));
    int *out = filled(count, rank);
    shmem_put(block, out, kept = count, next);
    free(out);
  }
  CHECK(!shmem_realloc(block, 0) && !shmem_malloc(0) && !shmem_calloc(0, 8));
  shmem_free(NULL);
}

TEST(only_pages_in_use_take_memory) {
  long before = resident_bytes();
  char *block = shmem_calloc(3, 1L << 30);
  CHECK(block && shmem_g(block + (3L << 30) - 1, next) == 0);
  CHECK(resident_bytes() - before < 16 << 20);
  memset(block, 1, 40 << 20);
  shmem_free(block);
  CHECK(resident_bytes() - before < 16 << 20);
}
