// Copies of any length and alignment.

#include "run.cuh"

extern "C" __global__ void copy_one(Signal signal, Run run) {
  u64 mine = ticket(signal);
  copy_run(run, thread_index(), thread_count());
  finish(signal, mine);
}

struct List {
  const Run *runs;
  u64 count;
  u64 lane_bits; // 2^lane_bits threads take each run; at most a block
};

extern "C" __global__ void copy_list(Signal signal, List list) {
  u64 mine = ticket(signal);
  u64 lanes = 1ull << list.lane_bits;
#pragma unroll 1
  for (u64 i = thread_index() >> list.lane_bits; i < list.count; i += thread_count() >> list.lane_bits)
    copy_run(list.runs[i], threadIdx.x & (lanes - 1), lanes);
  finish(signal, mine);
}
