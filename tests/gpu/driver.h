/* The CUDA driver calls that the GPU tests and benchmark use. They are loaded at run time, so these
 * programs build with no toolkit. */
#pragma once

#include <dlfcn.h>
#include <stdio.h>
#include <stdlib.h>

static void *cuda_library, *cuda_context;

/* Calls a driver function whose arguments are all integers or pointers, and yields its status. */
#define CUDA_TRY(name, ...) ((int (*)(size_t, ...))dlsym(cuda_library, #name))((size_t)__VA_ARGS__)

#define CUDA(name, ...)                                                                                      \
  do {                                                                                                       \
    int cuda_status = CUDA_TRY(name, __VA_ARGS__);                                                           \
    if (cuda_status) {                                                                                       \
      fprintf(stderr, "%s:%d: %s gave %d\n", __FILE__, __LINE__, #name, cuda_status);                        \
      exit(1);                                                                                               \
    }                                                                                                        \
  } while (0)

/* Makes the first GPU's primary context current. Returns 0 if there is no GPU. */
static inline int gpu_start(void) {
  cuda_library = dlopen("libcuda.so.1", RTLD_NOW);
  if (!cuda_library || CUDA_TRY(cuInit, 0)) return 0;
  CUDA(cuDevicePrimaryCtxRetain, &cuda_context, 0);
  CUDA(cuCtxSetCurrent, cuda_context);
  return 1;
}

static inline void *gpu_alloc(size_t bytes) {
  void *memory;
  CUDA(cuMemAlloc_v2, &memory, bytes);
  return memory;
}

static inline void gpu_free(void *memory) { CUDA(cuMemFree_v2, memory); }

static inline size_t gpu_free_bytes(void) {
  size_t free, total;
  CUDA(cuMemGetInfo_v2, &free, &total);
  return free;
}

static void *gpu_hoard[8192];
static int gpu_hoarded;

/* Allocates until the GPU has not a byte left. */
static inline void gpu_fill_up(void) {
  for (size_t bytes = 1UL << 36; bytes && gpu_hoarded < 8192;)
    if (CUDA_TRY(cuMemAlloc_v2, &gpu_hoard[gpu_hoarded], bytes)) bytes /= 2;
    else gpu_hoarded++;
}

static inline void gpu_make_room(void) {
  while (gpu_hoarded) gpu_free(gpu_hoard[--gpu_hoarded]);
}

/* Copies between any two kinds of memory, as cudaMemcpy does. */
static inline void gpu_copy(void *to, const void *from, size_t bytes) { CUDA(cuMemcpy, to, from, bytes); }
