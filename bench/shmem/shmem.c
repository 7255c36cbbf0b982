/* OpenSHMEM, on the symmetric heap and on a static array. MPI serves only the harness.
 *
 * PE 0 accesses PE 1, while the others wait in a barrier. Collectives take active sets, because Open MPI 5.0
 * has none on teams. */
#include <shmem.h>

#include "../harness/patterns.h"

enum { LARGEST = 8 << 20, WORDS = LARGEST / sizeof(long), BLOCK = 64 << 10 };

static struct arena {
  _Alignas(128) long flag;
  _Alignas(128) long lock;
  _Alignas(128) long data[WORDS], sum[WORDS], work[WORDS / 2 + SHMEM_REDUCE_MIN_WRKDATA_SIZE];
} static_arena, *heap, *shared;

static long sync_arrays[2][SHMEM_REDUCE_SYNC_SIZE], local[WORDS], words;

static void start(void) {
  shmem_init();
  for (int i = 0; i < SHMEM_REDUCE_SYNC_SIZE; i++) sync_arrays[0][i] = sync_arrays[1][i] = SHMEM_SYNC_VALUE;
  if (!(heap = shmem_align(128, sizeof *heap))) fail("the symmetric heap is too small");
  heap->flag = heap->lock = 0;
}

static void finish(void) { shmem_finalize(); }

/* The cases whose largest size is BLOCK move that much in pieces of their size. */
static void use(struct arena *arena) {
  shared = arena;
  words = (current->largest == BLOCK ? BLOCK / bytes * bytes : bytes) / 8;
}

static void use_heap(void) { use(heap); }
static void use_static(void) { use(&static_arena); }

static void write_local(void) { fill((char *)local, 8 * words, seed(0, 0)); }
static void write_shared(void) { fill((char *)shared->data, 8 * words, seed(0, 0)); }

static void check_put(void) {
  if (rank == 1) expect((char *)shared->data, 8 * words, seed(0, 0));
}

static void check_get(void) {
  if (rank == 0) expect((char *)local, 8 * words, seed(0, 0));
}

static void put(void) { shmem_long_put(shared->data, local, words, 1), shmem_quiet(); }
static void get(void) { shmem_long_get(local, shared->data, words, 1); }
static void fetch_add(void) { shmem_long_atomic_fetch_add(&shared->flag, 0, 1); }
static void lock(void) { shmem_set_lock(&shared->lock), shmem_clear_lock(&shared->lock); }
static void barrier(void) { shmem_barrier_all(); }

#define IN_PIECES(name, call, to, from)                                                                      \
  static void name(void) {                                                                                   \
    for (long at = 0, piece = bytes / 8; at < words; at += piece) call(to + at, from + at, piece, 1);        \
    shmem_quiet();                                                                                           \
  }
IN_PIECES(puts_blocking, shmem_long_put, shared->data, local)
IN_PIECES(puts_nbi, shmem_long_put_nbi, shared->data, local)
IN_PIECES(gets_blocking, shmem_long_get, local, shared->data)
IN_PIECES(gets_nbi, shmem_long_get_nbi, local, shared->data)

static void ping(void) {
  static long turn;
  if (rank > 1) return;
  turn++;
  if (rank == 1) shmem_long_wait_until(&shared->flag, SHMEM_CMP_EQ, turn);
  shmem_long_put(shared->data, local, words, !rank), shmem_fence(), shmem_long_p(&shared->flag, turn, !rank);
  if (rank == 0) shmem_long_wait_until(&shared->flag, SHMEM_CMP_EQ, turn);
}

static void write_addends(void) {
  for (long i = 0; i < words; i++) shared->data[i] = stamp + i;
}

static void reduce(void) {
  static int turn;
  shmem_long_sum_to_all(shared->sum, shared->data, words, 0, 0, ranks, shared->work, sync_arrays[turn ^= 1]);
}

static void check_total(void) {
  long wrong = 0;
  for (long i = 0; i < words; i++) wrong |= shared->sum[i] ^ (ranks * (stamp + i));
  if (wrong) fail("a wrong sum arrived");
}

/* Long transfers are timed one by one, each on data that was freshly written and is then read. */
static double time_calls(int repeats, int calls) {
  int alone = !back_to_back || 8 * words > bytes;
  double took = 0;
  for (int round = 0; round < (alone ? repeats : 1); round++) {
    stamp++;
    if (current->write) current->write();
    shmem_barrier_all();
    align_ranks();
    double start = now_us();
    for (int i = 0; i < (alone ? 1 : repeats) && calls; i++) current->call();
    took += now_us() - start;
    shmem_barrier_all();
    if (current->check) current->check();
  }
  keep_largest(&took, 1);
  return took / repeats;
}

static double on_first(int repeats) { return time_calls(repeats, rank == 0); }
static double on_second(int repeats) { return time_calls(repeats, rank == 1); }
static double on_all(int repeats) { return time_calls(repeats, 1); }

#define BOTH(name, title, write, call, check, callers, ...)                                                  \
  {"shmem-" name, title ", heap",      write,      call, check, use_heap, .sample = callers,                 \
   .step = 8,     .traits = HOST_ONLY, __VA_ARGS__},                                                         \
  {                                                                                                          \
    "shmem-" name "-static", title ", static", write, call, check, use_static, .sample = callers, .step = 8, \
        .traits = HOST_ONLY, __VA_ARGS__                                                                     \
  }

static const struct benchmark benchmarks[] = {
    BOTH("put", "Put and quiet", write_local, put, check_put, on_first, .largest = LARGEST, .crossings = 1),
    BOTH("get", "Get", write_shared, get, check_get, on_first, .largest = LARGEST, .crossings = 1),
    BOTH("puts", "64 KiB in puts", write_local, puts_blocking, check_put, on_first, .largest = BLOCK),
    BOTH("puts-nbi", "64 KiB in nonblocking puts", write_local, puts_nbi, check_put, on_first,
         .largest = BLOCK),
    BOTH("gets", "64 KiB in gets", write_shared, gets_blocking, check_get, on_first, .largest = BLOCK),
    BOTH("gets-nbi", "64 KiB in nonblocking gets", write_shared, gets_nbi, check_get, on_first,
         .largest = BLOCK),
    BOTH("fetch-add", "Fetch-and-add", NULL, fetch_add, NULL, on_first, .only = 8),
    BOTH("lock", "Set and clear a lock", NULL, lock, NULL, on_second, .only = 8),
    BOTH("ping", "Put, fence and flag, round trip", write_local, ping, check_put, on_all, .largest = LARGEST),
    BOTH("sum", "Sum", write_addends, reduce, check_total, on_all, .largest = LARGEST),
    {"shmem-barrier", "Barrier", .call = barrier, .sample = on_all, .only = EMPTY, .traits = HOST_ONLY},
    {0},
};

const struct program program = {(const struct family[]){{"shmem", benchmarks}, {0}}, start, finish};
