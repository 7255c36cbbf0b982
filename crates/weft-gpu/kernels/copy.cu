// Copies of any length and alignment. Their arguments are laid out as in src/kernel.rs.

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

struct Rows {
  Run first;
  u64 to_step, from_step;
  u64 count;
  u64 lane_bits; // as in a list
};

extern "C" __global__ void copy_rows(Signal signal, Rows rows) {
  u64 mine = ticket(signal);
  u64 lanes = 1ull << rows.lane_bits;
#pragma unroll 1
  for (u64 i = thread_index() >> rows.lane_bits; i < rows.count; i += thread_count() >> rows.lane_bits) {
    Run row = {rows.first.to + i * rows.to_step, rows.first.from + i * rows.from_step, rows.first.bytes};
    copy_run(row, threadIdx.x & (lanes - 1), lanes);
  }
  finish(signal, mine);
}

const int MOST_RUNS = 64;

struct Runs {
  Run run[MOST_RUNS];
  u64 longest;
  u32 count;
  u32 fan; // each group of this many has one source, and destinations that are aligned alike
};

// A block takes a long tile of one group, since some mappings of peers' memory have small pages.
extern "C" __global__ void __launch_bounds__(768) copy_runs(Signal signal, Runs runs) {
  if (is_cancelled(signal)) return;
  u64 mine = ticket(signal);
  u32 sweep = 64 * blockDim.x, groups = runs.count / runs.fan, which = blockIdx.x % groups;
  u64 tile = runs.fan == 1 && runs.longest * groups >= 16ull * sweep * gridDim.x ? 4 * sweep : sweep;
#pragma unroll 1
  for (u64 at = blockIdx.x / groups * tile; at < runs.longest;) {
    Run run = runs.run[which * runs.fan];
    auto distance = [&](u32 k) { return runs.run[which * runs.fan + k].to - run.to; };
    // Every tile but the first starts at a line, so the last may be longer.
    u64 skew = (u64)run.to % LINE, start = at ? at - skew : 0, end = at + tile < run.bytes ? at + tile - skew : run.bytes;
    if (at < run.bytes)
      copy_run({run.to + start, run.from + start, end - start}, threadIdx.x, blockDim.x, runs.fan, distance);
    which += gridDim.x;
    at += which / groups * tile;
    which %= groups;
  }
  finish(signal, mine);
}

const int MOST_FLAGS = 64;

// A thread takes each flag. Those of an even stage are awaited, and those of an odd one are stored.
struct Flags {
  u64 addresses[MOST_FLAGS];
  u64 values[MOST_FLAGS];
  u8 stages[MOST_FLAGS];
  u32 count;
};

// What a stream's own waits and stores do, but a stage at a time rather than a flag at a time.
extern "C" __global__ void __launch_bounds__(MOST_FLAGS) spin(Flags flags) {
  follow();
  u64 address = flags.addresses[threadIdx.x], value = flags.values[threadIdx.x];
#pragma unroll 1
  for (u32 stage = flags.stages[0]; stage <= flags.stages[flags.count - 1]; stage++) {
    if (threadIdx.x < flags.count && stage == flags.stages[threadIdx.x]) {
      if (stage % 2) __threadfence_system(), *(volatile u32 *)address = value;
      else while (!(*(volatile u64 *)address & value)) {}
    }
    __syncthreads();
  }
}
