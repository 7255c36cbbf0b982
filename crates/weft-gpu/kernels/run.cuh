// Copying one run of bytes, of any length and alignment.

#include "signal.cuh"

struct Run {
  u8 *to;
  const u8 *from;
  u64 bytes;
};

// A word that lies across two aligned ones. Each holds a byte of the run, so both may be read.
template <bool SKEWED, typename Word> __device__ inline Word fetch(const Word *at) {
  if constexpr (SKEWED) {
    const u32 *low = (const u32 *)((u64)at & ~3ull);
    return __funnelshift_r(low[0], low[1], 8 * ((u64)at % 4));
  } else return *at;
}

// Unless `SKEWED`, both addresses are equally far from a multiple of the word's size.
template <typename Word, bool SKEWED = false, typename Distance>
__device__ void copy_words(Run run, u32 lane, u32 lanes, u32 fan, Distance distance) {
  const int DEPTH = sizeof(Word) == 16 ? 4 : 8;
  u64 head = min(run.bytes, -(u64)run.to & (run.bytes < 64 * LINE ? sizeof(Word) : LINE) - 1);
  u64 words = (run.bytes - head) / sizeof(Word);
  const Word *from = (const Word *)(run.from + head);
#pragma unroll 1
  for (u64 i = lane; i < words; i += DEPTH * lanes) {
    u32 left = min(words - i, (u64)DEPTH * lanes);
    Word held[DEPTH] = {};
#pragma unroll
    for (u32 d = 0; d < DEPTH; d++)
      if (d * lanes < left) held[d] = fetch<SKEWED>(from + i + d * lanes);
#pragma unroll 1
    for (u32 k = 0; k < fan; k++) {
      Word *to = (Word *)(run.to + distance(k) + head) + i;
#pragma unroll
      for (u32 d = 0; d < DEPTH; d++)
        if (d * lanes < left) to[d * lanes] = held[d];
    }
  }
  u64 body = words * sizeof(Word);
#pragma unroll 1
  for (u64 i = lane; i < run.bytes - body; i += lanes) {
    u64 at = i < head ? i : i + body;
#pragma unroll 1
    for (u32 k = 0; k < fan; k++) run.to[distance(k) + at] = run.from[at];
  }
}

// `lanes` threads share the run. It has `fan` destinations, each at a multiple of 16 bytes from `run.to`.
template <typename Distance> __device__ void copy_run(Run run, u32 lane, u32 lanes, u32 fan, Distance distance) {
  u64 skew = (u64)run.to ^ (u64)run.from;
  if (skew % 16 == 0 && run.bytes >= 16) copy_words<uint4>(run, lane, lanes, fan, distance);
  else if (skew % 8 == 0 && run.bytes >= 8) copy_words<u64>(run, lane, lanes, fan, distance);
  else if (skew % 4 == 0) copy_words<u32>(run, lane, lanes, fan, distance);
  else copy_words<u32, true>(run, lane, lanes, fan, distance);
}

__device__ void copy_run(Run run, u32 lane, u32 lanes) {
  copy_run(run, lane, lanes, 1, [](u32) { return 0; });
}
