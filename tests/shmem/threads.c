/* Threads that call at the same time. */
#define THREAD_LEVEL SHMEM_THREAD_MULTIPLE
#include "check.h"

#include <pthread.h>

enum { THREADS = 3, TURNS = 40 };

static long *shared, syncs[THREADS][SHMEM_SYNC_SIZE], work[THREADS][8], sums[THREADS];
static shmem_team_t teams[THREADS];

static void in_threads(void *run(void *)) {
  pthread_t threads[THREADS];
  for (long i = 0; i < THREADS; i++) CHECK(!pthread_create(&threads[i], NULL, run, (void *)i));
  for (int i = 0; i < THREADS; i++) pthread_join(threads[i], NULL);
  shmem_barrier_all();
}

static void *count(void *thread) {
  shmem_ctx_t context;
  long *own = shared + 3 + (long)thread;
  CHECK_EQ(shmem_ctx_create(SHMEM_CTX_PRIVATE, &context), 0);
  for (long turn = 0; turn < TURNS; turn++) {
    shmem_atomic_inc(context, shared + 2, 0);
    shmem_p(context, own, turn, next), shmem_ctx_quiet(context);
    CHECK_EQ(shmem_g(context, own, next), turn);
    shmem_set_lock(shared);
    shmem_p(shared + 1, shmem_g(shared + 1, 0) + 1, 0);
    shmem_clear_lock(shared);
  }
  shmem_ctx_destroy(context);
  return NULL;
}

TEST(contexts_atomics_and_one_lock) {
  EACH_ARENA(which) {
    shared = arena(which, 0);
    in_threads(count);
    if (rank == 0) CHECK_EACH(shared + 1, 2, THREADS * TURNS * ranks);
  }
}

static void *reduce(void *thread) {
  long index = (long)thread, *sum = &sums[index];
  for (int turn = 0; turn < TURNS; turn++) {
    *sum = index + 1;
    shmem_sum_reduce(teams[index], sum, sum, 1);
    shmem_long_sum_to_all(sum, sum, 1, 0, 0, ranks, work[index], syncs[index]);
    CHECK_EQ(*sum, (index + 1) * ranks * ranks);
  }
  return NULL;
}

TEST(collectives_on_other_teams_and_sync_arrays) {
  for (int i = 0; i < THREADS; i++) CHECK(!shmem_team_split_strided(WORLD, 0, 1, ranks, NULL, 0, &teams[i]));
  in_threads(reduce);
}
