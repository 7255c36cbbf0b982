// How a kernel tells the host that it has finished, sooner than a stream synchronisation would.

#pragma once

typedef unsigned char u8;
typedef unsigned short u16;
typedef unsigned int u32;
typedef unsigned long long u64;

// A warp's store that fills only part of a line of memory is several times slower, so long work is cut at the lines of its output.
const u32 LINE = 128;

// In device memory. Kernels of one stream run in turn, so they all share it.
struct Counters {
  u64 kernels;
  u32 blocks;
};

// It holds nothing particular to one launch, so a launch can be replayed as a graph.
struct Signal {
  Counters *counters;     // null if nobody is to be told
  volatile u64 *finished; // in host memory: the number of kernels finished
  u64 far;                // whether the kernel writes outside this GPU's own memory
  // If not null, the kernel does nothing unless the word there is zero. It has a copy every 128 bytes, for
  // 1024 lines: reads of one line of host memory wait for each other, at a microsecond each.
  const volatile u32 *cancelled;
};

// Called by every thread.
__device__ inline bool is_cancelled(const Signal &signal) {
  u32 line = (blockIdx.y * gridDim.x + blockIdx.x) % 1024;
  return signal.cancelled && __syncthreads_or(threadIdx.x == 0 && signal.cancelled[32 * line]);
}

// Called first, so that this load overlaps the kernel's own.
__device__ inline u64 ticket(const Signal &signal) {
  return threadIdx.x == 0 && signal.counters ? *(volatile u64 *)&signal.counters->kernels + 1 : 0;
}

// Called last, by every thread. The last block to arrive has seen every other block's fence.
__device__ inline void finish(const Signal &signal, u64 ticket) {
  if (!signal.counters) return;
  __syncthreads();
  if (threadIdx.x != 0) return;
  if (signal.far) __threadfence_system();
  else __threadfence();
  if (u32 last = gridDim.x * gridDim.y - 1) {
    if (atomicInc(&signal.counters->blocks, last) != last) return;
    if (signal.far) __threadfence_system();
    else __threadfence();
  }
  *signal.finished = ticket;
  signal.counters->kernels = ticket;
}

// Where a kernel that starts early waits for the one before it; see src/cuda/early.rs.
__device__ inline void follow() { asm volatile("// follow" ::: "memory"); }

__device__ inline u64 thread_index() { return (u64)blockIdx.x * blockDim.x + threadIdx.x; }
__device__ inline u64 thread_count() { return (u64)gridDim.x * blockDim.x; }
