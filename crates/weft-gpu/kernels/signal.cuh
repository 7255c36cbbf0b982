// How a kernel tells the host that it has finished, sooner than a stream synchronisation would.

typedef unsigned char u8;
typedef unsigned short u16;
typedef unsigned int u32;
typedef unsigned long long u64;

// In device memory. Kernels of one stream run in turn, so they all share it.
struct Counters {
  u64 kernels;
  u32 blocks;
};

// It holds nothing particular to one launch, so a launch can be replayed as a graph.
struct Signal {
  Counters *counters;
  volatile u64 *finished; // in host memory: the number of kernels finished
  u64 far;                // whether the kernel writes outside this GPU's own memory
};

// Called first, so that this load overlaps the kernel's own.
__device__ inline u64 ticket(const Signal &signal) {
  return threadIdx.x == 0 ? *(volatile u64 *)&signal.counters->kernels + 1 : 0;
}

// Called last, by every thread. The last block to arrive has seen every other block's fence.
__device__ inline void finish(const Signal &signal, u64 ticket) {
  __syncthreads();
  if (threadIdx.x != 0) return;
  if (signal.far) __threadfence_system();
  else __threadfence();
  if (gridDim.x > 1) {
    if (atomicInc(&signal.counters->blocks, gridDim.x - 1) != gridDim.x - 1) return;
    if (signal.far) __threadfence_system();
    else __threadfence();
  }
  *signal.finished = ticket;
  signal.counters->kernels = ticket;
}

__device__ inline u64 thread_index() { return (u64)blockIdx.x * blockDim.x + threadIdx.x; }
__device__ inline u64 thread_count() { return (u64)gridDim.x * blockDim.x; }
