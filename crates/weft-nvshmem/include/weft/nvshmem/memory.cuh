// Groups of threads, and how they copy memory and order it.
#ifndef WEFT_NVSHMEM_MEMORY_CUH
#define WEFT_NVSHMEM_MEMORY_CUH

#include "state.cuh"

namespace weft_nvshmem {

enum Level { THREAD, WARP, BLOCK };

// A scope is the threads that make one call together. Only the library's own kernels have several parts.
struct OnePart {
  static const bool WHOLE_KERNEL = false;
  static WEFT_NV_INLINE u32 part() { return 0; }
  static WEFT_NV_INLINE u32 parts() { return 1; }
};

struct Thread : OnePart {
  static const Level LEVEL = THREAD;
  static WEFT_NV_INLINE u32 rank() { return 0; }
  static WEFT_NV_INLINE u32 size() { return 1; }
  static WEFT_NV_INLINE void sync() {}
};

struct Block : OnePart {
  static const Level LEVEL = BLOCK;
  static WEFT_NV_INLINE u32 rank() {
    return threadIdx.x + blockDim.x * (threadIdx.y + blockDim.y * threadIdx.z);
  }
  static WEFT_NV_INLINE u32 size() { return blockDim.x * blockDim.y * blockDim.z; }
  static WEFT_NV_INLINE void sync() { __syncthreads(); }
};

// A block's last warp may be short.
struct Warp : OnePart {
  static const Level LEVEL = WARP;
  static WEFT_NV_INLINE u32 rank() { return Block::rank() % 32; }
  static WEFT_NV_INLINE u32 size() { return min(Block::size() - Block::rank() / 32 * 32, 32u); }
  static WEFT_NV_INLINE u32 mask() { return ~0u >> (32 - size()); }
  static WEFT_NV_INLINE void sync() { __syncwarp(mask()); }
};

template <int SIZE> struct Word;
template <> struct Word<1> {
  typedef u8 Type;
};
template <> struct Word<2> {
  typedef u16 Type;
};
template <> struct Word<4> {
  typedef u32 Type;
};
template <> struct Word<8> {
  typedef u64 Type;
};
template <> struct Word<16> {
  typedef uint4 Type;
};

template <class To, class From> WEFT_NV_INLINE To bits_of(const From &from) {
  To to;
  memcpy((void *)&to, (const void *)&from, sizeof to);
  return to;
}

// A load that no cache of this multiprocessor may answer, for memory that others write.
template <class T> WEFT_NV_INLINE T load_fresh(const T *from) { return *(const volatile T *)from; }

WEFT_NV_INLINE uint4 load_fresh(const uint4 *from) {
  uint4 v;
  asm volatile("ld.volatile.v4.u32 {%0, %1, %2, %3}, [%4];"
               : "=r"(v.x), "=r"(v.y), "=r"(v.z), "=r"(v.w)
               : "l"(from)
               : "memory");
  return v;
}

// Orders this thread's accesses, and those that it has synchronised with, as mapped PEs see them.
WEFT_NV_INLINE void fence_mapped() {
  if (state().one_gpu) __threadfence();
  else __threadfence_system();
}

#if __CUDA_ARCH__ >= 700

// Weaker and quicker: later stores are seen only after what came before.
WEFT_NV_INLINE void release() {
  if (state().one_gpu) asm volatile("fence.acq_rel.gpu;" ::: "memory");
  else asm volatile("fence.acq_rel.sys;" ::: "memory");
}

WEFT_NV_INLINE void store_release(u64 *to, u64 value) {
  if (state().one_gpu) asm volatile("st.release.gpu.global.u64 [%0], %1;" ::"l"(to), "l"(value) : "memory");
  else asm volatile("st.release.sys.global.u64 [%0], %1;" ::"l"(to), "l"(value) : "memory");
}

#else

WEFT_NV_INLINE void release() { fence_mapped(); }

WEFT_NV_INLINE void store_release(u64 *to, u64 value) {
  release();
  *(volatile u64 *)to = value;
}

#endif

// `poll`, and `acquire` once it has succeeded, make what was written before the value visible. A fence that
// only acquires is quickest, but needs sm_90 and CUDA 12.8. Pascal has no load that acquires.
#if __CUDA_ARCH__ >= 900 && __CUDACC_VER_MAJOR__ * 100 + __CUDACC_VER_MINOR__ >= 1208
#define WEFT_NV_POLLING "ld.relaxed.sys"
WEFT_NV_INLINE void acquire() { asm volatile("fence.acquire.sys;" ::: "memory"); }
#elif __CUDA_ARCH__ >= 700
#define WEFT_NV_POLLING "ld.acquire.sys"
WEFT_NV_INLINE void acquire() {}
#else
#define WEFT_NV_POLLING "ld.volatile"
WEFT_NV_INLINE void acquire() { fence_mapped(); }
#endif

#define WEFT_NV_POLL(T, REGISTER)                                                                            \
  WEFT_NV_INLINE T poll(const T *from) {                                                                     \
    T value;                                                                                                 \
    asm volatile(WEFT_NV_POLLING ".global." #T " %0, [%1];" : REGISTER(value) : "l"(from) : "memory");       \
    return value;                                                                                            \
  }
WEFT_NV_POLL(u16, "=h")
WEFT_NV_POLL(u32, "=r")
WEFT_NV_POLL(u64, "=l")
#undef WEFT_NV_POLL

// Counts the rounds of a wait for another PE, so that the host can explain a slow one.
struct Patience {
  u32 rounds = 0;
  WEFT_NV_INLINE void spend() {
    if (++rounds == 1024 && state().taking_turns) *(volatile u32 *)&state().notice->waited = 1;
  }
};

template <class T, bool FRESH> WEFT_NV_INLINE T load(const void *from) {
  return FRESH ? load_fresh((const T *)from) : *(const T *)from;
}

// One thread's share of a copy, with DEPTH loads in flight.
template <class S, class T, bool FRESH, int DEPTH>
WEFT_NV_INLINE void copy_words(char *to, const char *from, u64 bytes) {
  const u32 step = S::size() * sizeof(T), first = S::rank() * sizeof(T);
  i64 left = bytes - first;
  to += first, from += first;
#pragma unroll 1
  for (; DEPTH > 1 && left > (DEPTH - 1) * step; left -= DEPTH * step) {
    T words[DEPTH];
#pragma unroll
    for (int i = 0; i < DEPTH; i++, from += step) words[i] = load<T, FRESH>(from);
#pragma unroll
    for (int i = 0; i < DEPTH; i++, to += step) *(T *)to = words[i];
  }
#pragma unroll 1
  for (; left > 0; left -= step, from += step, to += step) *(T *)to = load<T, FRESH>(from);
}

// The loads that a thread has in flight.
enum { ROWS = 3 };

// These two, like the errands, are out of line and small, because a kernel that needs more than 64 registers
// cannot start with 1024 threads.
template <class S, bool FRESH> WEFT_NV_OUTLINE void copy_even(char *to, const char *from, u64 bytes) {
  // A warp takes ROWS rows at a time, so their addresses differ by constants and need no registers.
  const u32 ROW = S::LEVEL == THREAD ? 16 : 512, step = 16 * ROWS * S::size();
  const u32 first = S::rank() / 32 * ROWS * ROW + S::rank() % 32 * 16;
  to += first, from += first;
#pragma unroll 1
  for (i64 left = bytes - first; left > 0; left -= step, from += step, to += step) {
    u32 near = (u32)min(left, (i64)(ROWS * ROW));
    uint4 words[ROWS];
#pragma unroll
    for (u32 i = 0; i < ROWS; i++)
      if (i * ROW < near) words[i] = load<uint4, FRESH>(from + i * ROW);
#pragma unroll
    for (u32 i = 0; i < ROWS; i++)
      if (i * ROW < near) *(uint4 *)(to + i * ROW) = words[i];
  }
}

template <class S, bool FRESH> WEFT_NV_OUTLINE void copy_uneven(char *to, const char *from, u64 bytes) {
  u32 bits = (u32)(u64)to | (u32)(u64)from | (u32)bytes;
  if (bytes >= 64 && ((u32)(u64)to ^ (u32)(u64)from) % 16 == 0) {
    u32 head = -(u32)(u64)to % 16, tail = ((u32)bytes - head) % 16;
    copy_words<S, u8, FRESH, 1>(to, from, head);
    to += head, from += head, bytes -= head + tail;
    copy_words<S, u8, FRESH, 1>(to + bytes, from + bytes, tail);
    copy_words<S, uint4, FRESH, 2>(to, from, bytes);
  } else if (bits % 8 == 0) {
    copy_words<S, u64, FRESH, 2>(to, from, bytes);
  } else if (bits % 4 == 0) {
    copy_words<S, u32, FRESH, 2>(to, from, bytes);
  } else if (bits % 2 == 0) {
    copy_words<S, u16, FRESH, 2>(to, from, bytes);
  } else {
    copy_words<S, u8, FRESH, 2>(to, from, bytes);
  }
}

// A copy by a scope, in the widest words that both sides allow.
template <class S, bool FRESH> WEFT_NV_INLINE void copy(char *to, const char *from, u64 bytes) {
  bool even =
      ((u32)(u64)to | (u32)(u64)from | (u32)bytes) % 16 == 0 && (S::LEVEL == THREAD || S::size() % 32 == 0);
  if (!even) copy_uneven<S, FRESH>(to, from, bytes);
  else if (S::rank() / 32 * ROWS * 512 < bytes) copy_even<S, FRESH>(to, from, bytes);
}

} // namespace weft_nvshmem

#endif
