/* OpenSHMEM between two PEs, in the rows that speed.c prints. MPI serves only the sampler.
 *
 *   shmem [CASE...] [BYTES...]
 *
 * Every case runs on the symmetric heap, and as CASE-static on a static array. Collectives take active sets,
 * because Open MPI 5.0 has none on teams. */
#define _GNU_SOURCE
#include "sampler.h"

#include <shmem.h>
#include <string.h>

#define LENGTH(array) (int)(sizeof(array) / sizeof *(array))

enum { LARGEST = 5632000, WORDS = LARGEST / sizeof(long), BLOCK = 64 << 10, BACK_TO_BACK_BYTES = 1056 };

static struct arena {
  _Alignas(128) long flag;
  _Alignas(128) long lock;
  _Alignas(128) long data[WORDS], sum[WORDS], work[WORDS / 2 + SHMEM_REDUCE_MIN_WRKDATA_SIZE];
} static_arena, *shared;

static long sync_arrays[2][SHMEM_REDUCE_SYNC_SIZE], *local, words, piece, stamp;

static void fill(long *data) {
  for (long i = 0; i < words; i++) data[i] = stamp;
}

static void expect(const long *data, long value) {
  long difference = 0;
  for (long i = 0; i < words; i++) difference |= data[i] ^ value;
  if (difference) fail("the data is wrong");
}

static void nothing(void) {}
static void write_local(void) { fill(local); }
static void write_shared(void) { fill(shared->data); }
static void check_put(void) { rank == 1 ? expect(shared->data, stamp) : nothing(); }
static void check_get(void) { rank == 0 ? expect(local, stamp) : nothing(); }

static void put(void) { shmem_long_put(shared->data, local, words, 1), shmem_quiet(); }
static void get(void) { shmem_long_get(local, shared->data, words, 1); }
static void fetch_add(void) { shmem_long_atomic_fetch_add(&shared->flag, 0, 1); }
static void lock(void) { shmem_set_lock(&shared->lock), shmem_clear_lock(&shared->lock); }

/* BLOCK bytes in pieces of the given size, and then one quiet. */
#define IN_PIECES(name, call, to, from)                                                                      \
  static void name(void) {                                                                                   \
    for (long at = 0; at < words; at += piece) call(to + at, from + at, piece, 1);                           \
    shmem_quiet();                                                                                           \
  }
IN_PIECES(puts_blocking, shmem_long_put, shared->data, local)
IN_PIECES(puts_nbi, shmem_long_put_nbi, shared->data, local)
IN_PIECES(gets_blocking, shmem_long_get, local, shared->data)
IN_PIECES(gets_nbi, shmem_long_get_nbi, local, shared->data)

/* There and back, each way a put, a fence and a flag. */
static void ping(void) {
  static long turn;
  turn++;
  if (rank == 1) shmem_long_wait_until(&shared->flag, SHMEM_CMP_EQ, turn);
  shmem_long_put(shared->data, local, words, !rank), shmem_fence(), shmem_long_p(&shared->flag, turn, !rank);
  if (rank == 0) shmem_long_wait_until(&shared->flag, SHMEM_CMP_EQ, turn);
}
static void check_ping(void) { expect(shared->data, stamp); }

static void reduce(void) {
  static int turn;
  shmem_long_sum_to_all(shared->sum, shared->data, words, 0, 0, 2, shared->work, sync_arrays[turn ^= 1]);
}
static void check_sum(void) { expect(shared->sum, 2 * stamp); }

static const long ONE[] = {8, 0}, ALL[] = {8, 1056, 88000, LARGEST, 0}, PIECES[] = {8, 512, BLOCK, 0};

static const struct benchmark {
  const char *name;
  void (*write)(void), (*call)(void), (*check)(void);
  const long *sizes;
  enum { PE_0, PE_1, BOTH } callers; /* any other waits in a barrier */
} benchmarks[] =
    {
        {"put", write_local, put, check_put, ALL},
        {"get", write_shared, get, check_get, ALL},
        {"puts", write_local, puts_blocking, check_put, PIECES},
        {"puts-nbi", write_local, puts_nbi, check_put, PIECES},
        {"gets", write_shared, gets_blocking, check_get, PIECES},
        {"gets-nbi", write_shared, gets_nbi, check_get, PIECES},
        {"fetch-add", nothing, fetch_add, nothing, ONE},
        {"lock", nothing, lock, nothing, ONE, PE_1},
        {"ping", write_local, ping, check_ping, ALL, BOTH},
        {"barrier-all", nothing, shmem_barrier_all, nothing, ONE, BOTH},
        {"sum", write_shared, reduce, check_sum, ALL, BOTH},
    },
  *current;

/* Long transfers are timed one by one, each on data that was freshly written and is then read. */
static double sample(int repeats) {
  int alone = words * sizeof(long) > BACK_TO_BACK_BYTES;
  int calls = current->callers == BOTH || current->callers == rank;
  double took = 0;
  for (int round = 0; round < (alone ? repeats : 1); round++) {
    stamp++;
    current->write();
    shmem_barrier_all();
    align_ranks();
    double start = now_us();
    for (int i = 0; i < (alone ? 1 : repeats) && calls; i++) current->call();
    took += now_us() - start;
    shmem_barrier_all();
    current->check();
  }
  MPI_Allreduce(MPI_IN_PLACE, &took, 1, MPI_DOUBLE, MPI_MAX, MPI_COMM_WORLD);
  return took / repeats;
}

int main(int argc, char **argv) {
  MPI_Init(&argc, &argv);
  shmem_init();
  open_sampler();
  if (ranks != 2) fail("this benchmark needs two PEs");
  for (int i = 0; i < SHMEM_REDUCE_SYNC_SIZE; i++) sync_arrays[0][i] = sync_arrays[1][i] = SHMEM_SYNC_VALUE;
  struct arena *heap = shmem_align(128, sizeof *heap);
  if (!heap || !(local = calloc(1, LARGEST))) fail("out of memory");
  heap->flag = heap->lock = 0;

  long given[argc];
  int sizes = 0, names = 0;
  for (int i = 1; i < argc; i++) {
    if (*argv[i] > '9') names++;
    else if ((given[sizes] = atol(argv[i])) < 8 || given[sizes++] > LARGEST)
      fail("a size is from 8 to 5632000");
  }
  given[sizes] = 0;

  for (int is_static = 0; is_static < 2; is_static++) {
    shared = is_static ? &static_arena : heap;
    for (current = benchmarks; current < benchmarks + LENGTH(benchmarks); current++) {
      char name[32];
      snprintf(name, sizeof name, "%s%s", current->name, is_static ? "-static" : "");
      int chosen = !names;
      for (int i = 1; i < argc; i++) chosen |= !strcasecmp(argv[i], name);
      for (const long *size = sizes && current->sizes == ALL ? given : current->sizes; chosen && *size;
           size++) {
        piece = *size / sizeof(long);
        words = current->sizes == PIECES ? BLOCK / sizeof(long) : piece;
        measure(name, *size, sample, 1, 1 << 13);
      }
    }
  }
  shmem_finalize();
  /* Open MPI's has ended MPI too. */
  int ended;
  MPI_Finalized(&ended);
  if (!ended) MPI_Finalize();
  return 0;
}
