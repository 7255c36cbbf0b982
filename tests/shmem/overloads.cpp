// The generic names in C++.
#include <cassert>
#include <cstdio>
#include <shmemx.h>

static std::complex<double> product(0, 1);
static std::int64_t counter;
static long double real;

int main() {
  shmem_init();
  int me = shmem_my_pe(), pes = shmem_n_pes();
  shmem_p(&real, 0.1L, (me + 1) % pes);
  shmem_fence();
  shmem_atomic_add(SHMEM_CTX_DEFAULT, &counter, 2, (me + 1) % pes);
  shmem_wait_until(&counter, SHMEM_CMP_EQ, 2);
  assert(shmem_g(&real, me) == 0.1L);
  shmem_prod_reduce(SHMEM_TEAM_WORLD, &product, &product, 1);
  assert(std::abs(product - std::pow(std::complex<double>(0, 1), pes)) < 1e-9);
  shmem_sync(SHMEM_TEAM_WORLD);
  shmem_finalize();
  if (me == 0) std::printf("passed on %d ranks of Weft\n", pes);
}
