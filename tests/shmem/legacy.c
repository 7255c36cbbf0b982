/* A program of the old kind, in C99: it starts with start_pes, and never finalises. */
#include <assert.h>
#include <mpp/shmem.h>
#include <stdio.h>

static long flag, sync_array[_SHMEM_BARRIER_SYNC_SIZE];

int main(void) {
  start_pes(0), start_pes(0);
  int me = _my_pe(), pes = _num_pes(), next = (me + 1) % pes;
  int *counter = shrealloc(shmalloc(4), 400);
  double *real = shmemalign(4096, 8);
  *counter = 0, *real = 1.5;
  shmem_barrier(0, 0, pes, sync_array);
  shmem_int_inc(counter, next), shmem_int_add(counter, 2, next), shmem_fence();
  assert(shmem_int_finc(counter, next) == 3 && shmem_int_fadd(counter, 5, next) == 4);
  assert(shmem_int_cswap(counter, 9, 1, next) == 9 && shmem_int_fetch(counter, next) == 1);
  assert(shmem_double_swap(real, 2.5, next) == 1.5);
  shmem_long_set(&flag, 1, next);
  shmem_wait(&flag, 0);
  shmem_udcflush();
  shfree(real);
  /* The others have returned by now, and must still answer. */
  if (me == 0)
    for (int i = 0; i < 200; i++) assert(shmem_long_fadd(&flag, 1, pes - 1) == i + 1);
  if (me == 0) printf("passed on %d ranks of Weft\n", pes);
  return 0;
}
