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
template <typename Word, bool SKEWED = false> __device__ void copy_words(Run run, u64 lane, u64 lanes) {
  u64 head = min(run.bytes, -(u64)run.to % sizeof(Word));
  u64 words = (run.bytes - head) / sizeof(Word);
  Word *to = (Word *)(run.to + head);
  const Word *from = (const Word *)(run.from + head);
  u64 i = lane;
#pragma unroll 1
  for (; i + 3 * lanes < words; i += 4 * lanes) {
    Word a = fetch<SKEWED>(from + i), b = fetch<SKEWED>(from + i + lanes);
    Word c = fetch<SKEWED>(from + i + 2 * lanes), d = fetch<SKEWED>(from + i + 3 * lanes);
    to[i] = a, to[i + lanes] = b, to[i + 2 * lanes] = c, to[i + 3 * lanes] = d;
  }
#pragma unroll 1
  for (; i < words; i += lanes) to[i] = fetch<SKEWED>(from + i);
  u64 body = words * sizeof(Word);
#pragma unroll 1
  for (i = lane; i < run.bytes - body; i += lanes) {
    u64 at = i < head ? i : i + body;
    run.to[at] = run.from[at];
  }
}

// `lanes` threads share the run.
__device__ void copy_run(Run run, u64 lane, u64 lanes) {
  u64 skew = (u64)run.to ^ (u64)run.from;
  if (skew % 16 == 0 && run.bytes >= 16) copy_words<uint4>(run, lane, lanes);
  else if (skew % 8 == 0 && run.bytes >= 8) copy_words<u64>(run, lane, lanes);
  else if (skew % 4 == 0) copy_words<u32>(run, lane, lanes);
  else copy_words<u32, true>(run, lane, lanes);
}
