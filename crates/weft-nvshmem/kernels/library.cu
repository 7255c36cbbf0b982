// The kernels behind the host's and the on-stream calls: the device functions, with a kernel around them.
// The host has checked the arguments, and passes each as 64 bits.

#include "weft/nvshmem/reduce.cuh"
#include "weft/nvshmem/wait.cuh"

using namespace weft_nvshmem;

// A whole kernel as a scope. Block b meets only block b of the other PEs, so no kernel waits for all of its
// own blocks, and when it ends, every block of every PE has done its writes.
struct Grid : Block {
  static const bool WHOLE_KERNEL = true;
  static WEFT_NV_INLINE u32 rank() { return threadIdx.x; }
  static WEFT_NV_INLINE u32 size() { return blockDim.x; }
  static WEFT_NV_INLINE u32 part() { return blockIdx.x; }
  static WEFT_NV_INLINE u32 parts() { return gridDim.x; }
};

// A kernel may start before the one ahead of it has ended. The loader turns this mark into a wait for that.
WEFT_NV_INLINE void follow() { asm volatile("// follow" ::: "memory"); }

#define KERNEL extern "C" __global__ void __launch_bounds__(1024)
#define CASE(VALUE, ...)                                                                                     \
  case VALUE: {                                                                                              \
    const int SIZE = VALUE;                                                                                  \
    __VA_ARGS__;                                                                                             \
    break;                                                                                                   \
  }

// For a PE that is not mapped; the driver copies to the others.
KERNEL run_relay(u64 is_put, char *local, char *remote, u64 bytes, u64 pe) {
  follow();
  u64 share = (u64)blockDim.x / 32 * SLOT_BYTES;
  for (u64 at = blockIdx.x * share; at < bytes; at += gridDim.x * share) {
    if (is_put) relay<Grid, PUT>(local + at, remote + at, min(share, bytes - at), pe);
    else relay<Grid, GET>(local + at, remote + at, min(share, bytes - at), pe);
  }
}

KERNEL run_put_signal(void *dest, void *source, u64 bytes, void *address, u64 value, u64 op, u64 pe) {
  follow();
  put_signal<Grid, 1>("", dest, source, bytes, address, value, op, pe);
}

KERNEL run_strided(u64 size, u64 is_put, void *dest, void *source, i64 dest_stride, i64 source_stride,
                   u64 count, u64 pe) {
  follow();
#define STRIDED(VALUE)                                                                                       \
  CASE(VALUE, strided<Grid, SIZE>("", is_put, dest, source, dest_stride, source_stride, count, pe))
  switch (size) { STRIDED(1) STRIDED(2) STRIDED(4) STRIDED(8) STRIDED(16) }
}

KERNEL run_p(u64 size, void *dest, u64 value, u64 pe) {
  follow();
#define P(VALUE) CASE(VALUE, p<Thread, SIZE>("", dest, &value, pe))
  switch (size) { P(1) P(2) P(4) P(8) }
}

KERNEL run_atomic(u64 size, u64 op, void *dest, u64 value, u64 expected, u64 *previous, u64 pe) {
  follow();
  u64 before = size == 4 ? update<u32>(op, (u32 *)dest, value, expected, previous, pe)
                         : update<u64>(op, (u64 *)dest, value, expected, previous, pe);
  if (previous) *previous = before;
}

KERNEL run_quiet() {
  follow();
  flush_queue();
}

KERNEL run_wait(u64 element, void *words, u64 count, int *status, u64 comparison, u64 value, void *values) {
  follow();
#define WAIT(T, KIND)                                                                                        \
  case sizeof(T) | KIND:                                                                                     \
    Watch<T>{"", (T *)words, count, status, (int)comparison, (T)value, (T *)values}.all(true);               \
    break
  switch (element) {
    WAIT(u16, 0);
    WAIT(u32, 0);
    WAIT(u64, 0);
    WAIT(short, WEFT_NV_SIGNED);
    WAIT(int, WEFT_NV_SIGNED);
    WAIT(i64, WEFT_NV_SIGNED);
  }
}

KERNEL run_barrier(u64 team, u64 complete) {
  follow();
  barrier<Grid, 0>("", team, complete);
}

// `meet` for a team that takes one step, with a thread for each other member. Most of a barrier's time is
// cache misses, so this is short, and reads neither the state nor the team. `pitch` is from one member's heap
// to the next.
KERNEL run_short_barrier(Channel *channel, i64 pitch, i64 me, i64 size) {
  follow();
  i64 steps = threadIdx.x + 1;
  u64 epoch = load_fresh(&channel->epoch) + 1, *flag = channel->flags + threadIdx.x;
  __syncthreads();
  *(volatile u64 *)((char *)flag + (me + steps < size ? steps : steps - size) * pitch) = epoch;
  *(volatile u64 *)&channel->epoch = epoch;
  while (poll(flag) < epoch) {
  }
}

KERNEL run_spread(u64 how, u64 team, void *dest, void *source, u64 bytes, u64 root) {
  follow();
  spread<Grid, 1>("", how, team, dest, source, bytes, root);
}

#define REDUCE(NAME, ELEMENT)                                                                                \
  KERNEL NAME(u64 op, u64 scatter, u64 team, void *dest, void *source, u64 count) {                          \
    follow();                                                                                                \
    reduce<Grid, ELEMENT>("", op, scatter, team, dest, source, count);                                       \
  }
REDUCE(run_reduce_8, 1)
REDUCE(run_reduce_16, 2)
REDUCE(run_reduce_32, 4)
REDUCE(run_reduce_64, 8)
REDUCE(run_reduce_half, WEFT_NV_FLOAT | 2)
REDUCE(run_reduce_brain, WEFT_NV_BRAIN | 2)
REDUCE(run_reduce_float, WEFT_NV_FLOAT | 4)
REDUCE(run_reduce_double, WEFT_NV_FLOAT | 8)
