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

/* Copies between any two kinds of memory, as cudaMemcpy does. */
static inline void gpu_copy(void *to, const void *from, size_t bytes) { CUDA(cuMemcpy, to, from, bytes); }
