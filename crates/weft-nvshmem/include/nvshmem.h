/* Weft's NVSHMEM: source-compatible with NVIDIA's, for C, C++ and CUDA C++. */
#ifndef WEFT_NVSHMEM_H
#define WEFT_NVSHMEM_H

#include "weft/nvshmem/constants.h"

#ifndef __CUDACC_RTC__
#include "weft/nvshmem/host.h"
#endif

#if defined(__CUDACC__) && !defined(NVSHMEM_HOSTLIB_ONLY)
#define WEFT_NV_DEVICE_CODE
#include "weft/nvshmem/reduce.cuh"
#include "weft/nvshmem/wait.cuh"
#endif

#include "weft/nvshmem/families.h"

#if defined(WEFT_NV_DEVICE_CODE) && !defined(__CUDACC_RTC__)
/* Every translation unit may be a CUDA module of its own, with its own copy of the state to fill. */
namespace {
struct weft_nvshmem_unit {
  static void fill(const void *state) {
    /* It fails for a module with no code for this GPU, whose kernels cannot run either. */
    if (cudaMemcpyToSymbol(weft_nvshmem_state, state, sizeof(weft_nvshmem::State))) cudaGetLastError();
  }
  weft_nvshmem_unit() { weft_nvshmem_add_unit(fill, weft_nvshmem::REVISION); }
  ~weft_nvshmem_unit() { weft_nvshmem_remove_unit(fill); }
} weft_nvshmem_this_unit;
} // namespace
#endif

#endif
