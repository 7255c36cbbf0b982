/* Under the shared heap, large blocks are shared with the node and otherwise behave as glibc's do. */
#include "../check.h"

#include <errno.h>
#include <malloc.h>
#include <pthread.h>
#include <sys/mman.h>
#include <sys/wait.h>
#include <unistd.h>

enum { MIB = 1 << 20, WORDS = MIB / sizeof(int) };

static int is_shared(const void *block) {
  char line[512];
  unsigned long start, end, at = (unsigned long)block, found = 0;
  FILE *maps = fopen("/proc/self/maps", "r");
  while (fgets(line, sizeof line, maps))
    if (sscanf(line, "%lx-%lx", &start, &end) == 2 && start <= at && at < end)
      found = !!strstr(line, "weft-heap");
  fclose(maps);
  return found;
}

static long resident_mib(void) {
  long pages = 0;
  FILE *status = fopen("/proc/self/statm", "r");
  CHECK_EQ(fscanf(status, "%*d %ld", &pages), 1);
  fclose(status);
  return pages * getpagesize() / MIB;
}

/* Keeps the compiler from reasoning about a block. */
static void *opaque(void *block) {
  __asm__ volatile("" : "+r"(block) : : "memory");
  return block;
}

TEST(only_large_blocks_are_shared) {
  void *small = malloc(100), *large = malloc(MIB), *aligned = aligned_alloc(4 * MIB, 4 * MIB), *posix;
  CHECK_EQ(posix_memalign(&posix, 64, MIB), 0);
  CHECK(!is_shared(small) && is_shared(large) && is_shared(aligned) && is_shared(posix));
  CHECK((uintptr_t)opaque(aligned) % (4 * MIB) == 0 && malloc_usable_size(large) >= MIB);
  free(small), free(large), free(aligned), free(posix);
}

TEST(impossible_requests_fail_as_ever) {
  void *block;
  volatile size_t huge = SIZE_MAX / 2;
  CHECK(!opaque(malloc(huge)) && errno == ENOMEM && !opaque(calloc(huge, 4)));
  CHECK_EQ(posix_memalign(&block, 24, MIB), EINVAL);
}

TEST(realloc_keeps_the_contents) {
  int *data = filled(10, 1), *fences[8];
  for (int step = 0, count = 10; step < 8; step++, count *= 5) {
    data = realloc(data, 5 * count * sizeof(int));
    CHECK_EACH(data, count, pattern(1, i));
    for (int i = count; i < 5 * count; i++) data[i] = pattern(1, i);
    fences[step] = step % 2 ? malloc(MIB) : NULL;
  }
  CHECK(is_shared(data));
  data = realloc(data, 3 * sizeof(int));
  CHECK_EACH(data, 3, pattern(1, i));
  free(data);
  for (int step = 0; step < 8; step++) free(fences[step]);
}

TEST(calloc_and_madvise_give_zeros) {
  free(opaque(filled(WORDS, 2)));
  int *data = opaque(calloc(WORDS, sizeof(int)));
  CHECK_EACH(data, WORDS, 0);
  memset(data, 1, MIB);
  CHECK_EQ(madvise(data, MIB / 2, MADV_DONTNEED), 0);
  CHECK_EACH(data, WORDS, i < WORDS / 2 ? 0 : 0x01010101);
  free(data);
}

TEST(memory_is_taken_when_touched_and_returned_when_freed) {
  long before = resident_mib();
  char *block = opaque(calloc(200, MIB));
  CHECK(resident_mib() < before + 70);
  opaque(memset(block, 1, 200 * MIB));
  CHECK(resident_mib() >= 200);
  free(block);
  CHECK(resident_mib() < before + 70);
}

static void succeeds(pid_t child) {
  int status;
  CHECK(waitpid(child, &status, 0) == child && status == 0);
}

TEST(a_forked_child_has_its_own_copy) {
  int *data = filled(WORDS, 3), *untouched = opaque(calloc(WORDS, sizeof(int))), changed[2];
  CHECK_EQ(pipe(changed), 0);
  pid_t child = fork();
  if (child == 0) {
    char nothing;
    CHECK_EQ(read(changed[0], &nothing, 1), 1);
    CHECK_EACH(data, WORDS, pattern(3, i));
    CHECK_EACH(untouched, WORDS, 0);
    untouched[5] = 1;
    data = realloc(data, 4 * MIB);
    pid_t grandchild = fork();
    CHECK_EACH(data, WORDS, pattern(3, i));
    free(untouched), free(data);
    if (grandchild) succeeds(grandchild);
    _exit(0);
  }
  opaque(memset(data, 0, MIB));
  CHECK_EQ(write(changed[1], "", 1), 1);
  succeeds(child);
  CHECK_EACH(untouched, WORDS, 0);
  CHECK_EQ(system("exit 0"), 0);
  free(data), free(untouched);
}

static void *churn(void *seed) {
  uint64_t state = (uintptr_t)seed;
  for (int round = 0; round < 200; round++) {
    int count = 16384 + random_below(&state, 30000), *data = opaque(filled(count, round));
    CONSUME(data, count, round);
  }
  return NULL;
}

TEST(threads_allocate_while_another_forks) {
  pthread_t threads[3];
  for (long i = 0; i < 3; i++) pthread_create(&threads[i], NULL, churn, (void *)(i + 1));
  for (int i = 0; i < 5; i++) {
    pid_t child = fork();
    if (child == 0) free(opaque(malloc(MIB))), _exit(0);
    succeeds(child);
  }
  for (int i = 0; i < 3; i++) pthread_join(threads[i], NULL);
}
