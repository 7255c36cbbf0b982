// Makes the mistake that its argument names, on PE 1 of two. The runner reads the message.

#define WEFT_NVSHMEM_CHECK
#include "check.cuh"

int main(int, char **arguments) {
  auto is = [&](const char *name) { return strcmp(arguments[1], name) == 0; };
  nvshmem_init();
  choose_gpu();
  int *word = allocate<int>(1), *other;
  cudaMalloc(&other, sizeof(int));
  if (is("sizes")) nvshmem_malloc(100 + ME);
  if (is("full")) CHECK(!nvshmem_malloc(1ull << 41) && nvshmem_malloc(1));
  if (is("turns"))
    run(1, 1, [] __device__ {
      for (int i = 0; i < 20; i++) nvshmem_barrier_all();
    });
  if (ME == 1) {
    if (is("host-pe")) nvshmem_int_p(word, 1, 2);
    if (is("host-address")) nvshmem_int_put(other, word, 1, 0);
    if (is("kernel-pe")) kernel<<<2, 64>>>([=] __device__ { nvshmem_int_atomic_add(word, 1, -1); });
    if (is("kernel-address"))
      kernel<<<2, 64>>>([=] __device__ { nvshmemx_int_get_block(word, other, 1, 0); });
    if (is("exit")) kernel<<<1, 1>>>([] __device__ { nvshmem_global_exit(7); });
  }
  settle();
  nvshmem_finalize();
}
