// A kernel that `starting.c` loads as a module. CUDA 11.8 compiles it for sm_60, so it uses each part of the
// header.

#include <nvshmem.h>

// Leaves the sum of the PEs' numbers in words[3].
extern "C" __global__ void visit(int *words, uint64_t *signal) {
  int next = (nvshmem_my_pe() + 1) % nvshmem_n_pes();
  if (threadIdx.x == 0) words[0] = nvshmem_my_pe();
  nvshmemx_int_put_signal_block(words + 1, words, 1, signal, 1, NVSHMEM_SIGNAL_ADD, next);
  nvshmem_signal_wait_until(signal, NVSHMEM_CMP_EQ, 1);
  nvshmemx_barrier_all_block();
  if (threadIdx.x == 0) nvshmem_int_atomic_add(words + 2, nvshmem_int_g(words + 1, next), 0);
  nvshmemx_barrier_all_block();
  nvshmemx_int_max_reduce_block(NVSHMEM_TEAM_WORLD, words + 4, words + 2, 1);
  nvshmemx_int_broadcast_block(NVSHMEM_TEAM_WORLD, words + 3, words + 4, 1, nvshmem_n_pes() - 1);
}
