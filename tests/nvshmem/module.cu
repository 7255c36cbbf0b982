// Kernels that `starting.c` loads. CUDA 11.8 compiles them for sm_60, so they use each part of the header.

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

// Waits for the host to put words[0], and passes twice that on to the next PE's words[1].
extern "C" __global__ void double_and_pass_on(int *words, uint64_t *signal) {
  nvshmem_signal_wait_until(signal, NVSHMEM_CMP_EQ, 1);
  nvshmem_int_p(words + 1, 2 * words[0], (nvshmem_my_pe() + 1) % nvshmem_n_pes());
  nvshmem_barrier_all();
}
