/* The harness of the C tests. A program is a list of TESTs, which every rank runs in order.
 * Arguments name the tests to run. */
#pragma once

#define _GNU_SOURCE
#include <stdint.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#define LENGTH(array) (int)(sizeof(array) / sizeof *(array))

/* `next` and `previous` are the neighbours on a ring, which on one rank are that rank. */
static int rank, ranks, next, previous;

/* Counts of ints on both sides of the sizes at which libraries change their protocol. */
static const int COUNTS[] = {0, 1, 5, 13, 67, 1021, 4099, 20011, 300007};
#define EACH_COUNT(count) for (int at_ = 0, count; at_ < LENGTH(COUNTS) && (count = COUNTS[at_], 1); at_++)

static struct {
  const char *name;
  void (*run)(void);
} tests[64];

#define TEST(name_) TEST_NUMBERED(name_, __COUNTER__)
#define TEST_NUMBERED(name_, number)                                                                         \
  static void name_(void);                                                                                   \
  __attribute__((constructor)) static void add_##name_(void) {                                               \
    int index = number;                                                                                      \
    tests[index].name = #name_, tests[index].run = name_;                                                    \
  }                                                                                                          \
  static void name_(void)

#define FAIL(...)                                                                                            \
  (fprintf(stderr, "%s:%d: rank %d of %d: ", __FILE__, __LINE__, rank, ranks), fprintf(stderr, __VA_ARGS__), \
   fputc('\n', stderr), exit(1))

#define CHECK(condition) ((condition) ? (void)0 : FAIL("not true: %s", #condition))

#define CHECK_EQ(got, wanted)                                                                                \
  do {                                                                                                       \
    long long got_ = (got), wanted_ = (wanted);                                                              \
    if (got_ != wanted_) FAIL("%s is %lld, not %lld", #got, got_, wanted_);                                  \
  } while (0)

/* Checks `array[i]` against an expression in `i`. */
#define CHECK_EACH(array, length, wanted)                                                                    \
  for (long i = 0; i < (length); i++)                                                                        \
    if ((array)[i] != (wanted))                                                                              \
  FAIL("%s[%ld] of %ld is %g, not %g", #array, i, (long)(length), (double)(array)[i], (double)(wanted))

/* What nothing has written to. */
enum { BLANK = -1 };

/* The value at `index` of the data that `seed` names. It is never BLANK, and sums of it fit an int. */
static inline int pattern(int seed, long index) { return (int)((seed * 7919L + index * 31) % 1000003); }

/* The sum of `pattern(r, index)` over the first `terms` ranks. */
static inline int pattern_sum(int terms, long index) {
  int sum = 0;
  while (terms--) sum += pattern(terms, index);
  return sum;
}

/* So many ints, and one more as a guard. */
static inline int *blank(long count) {
  return memset(malloc((count + 1) * sizeof(int)), BLANK, (count + 1) * sizeof(int));
}

static inline int *filled(long count, int seed) {
  int *data = blank(count);
  for (long i = 0; i < count; i++) data[i] = pattern(seed, i);
  return data;
}

/* Checks that `data` is what `filled` gives, guard included, and frees it. */
#define CONSUME(data, count, seed)                                                                           \
  do {                                                                                                       \
    CHECK_EACH(data, (count) + 1, i < (count) ? pattern(seed, i) : BLANK);                                   \
    free(data);                                                                                              \
  } while (0)

static inline uint32_t random_below(uint64_t *state, uint32_t limit) {
  *state = *state * 6364136223846793005u + 1442695040888963407u;
  return (uint32_t)(*state >> 33) % limit;
}

/* The caller has set `rank` and `ranks`. */
static inline void run_tests(int argc, char **argv, void barrier(void)) {
  int passed = 0;
  next = (rank + 1) % ranks, previous = (rank + ranks - 1) % ranks;
  for (int test = 0; tests[test].name; test++) {
    int chosen = argc == 1;
    for (int i = 1; i < argc; i++) chosen |= !strcmp(argv[i], tests[test].name);
    if (!chosen) continue;
    /* The last line printed names the test that hung. */
    if (rank == 0) puts(tests[test].name), fflush(stdout);
    tests[test].run();
    barrier();
    passed++;
  }
  CHECK(passed > 0);
}
