// Copying one run of bytes, of any length and alignment.

#include "signal.cuh"

struct Run {
  u8 *to;
  const u8 *from;
  u64 bytes;
};

// Both addresses are equally far from a multiple of the word's size.
template <typename Word> __device__ void copy_words(Run run, u64 lane, u64 lanes) {
  u64 head = min(run.bytes, -(u64)run.to % sizeof(Word));
  u64 words = (run.bytes - head) / sizeof(Word);
  Word *to = (Word *)(run.to + head);
  const Word *from = (const Word *)(run.from + head);
  u64 i = lane;
#pragma unroll 1
  for (; i + 3 * lanes < words; i += 4 * lanes) {
    Word a = from[i], b = from[i + lanes], c = from[i + 2 * lanes], d = from[i + 3 * lanes];
    to[i] = a, to[i + lanes] = b, to[i + 2 * lanes] = c, to[i + 3 * lanes] = d;
  }
#pragma unroll 1
  for (; i < words; i += lanes) to[i] = from[i];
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
  else copy_words<u8>(run, lane, lanes);
}
