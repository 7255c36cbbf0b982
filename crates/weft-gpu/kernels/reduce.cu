// Combines the ranks' inputs and writes the results to their outputs, in one pass. The arguments are laid
// out as in src/fold.rs and src/ordered.rs.
//
// Each thread reads all inputs of an element before it writes any output, so they may coincide.

#include "signal.cuh"

#include "elements.cuh"

const int MOST_RANKS = 64;

enum Shape { WHOLE, DEALT, SCAN };

struct Fold {
  const u8 *inputs[MOST_RANKS]; // the leaves of a balanced tree; null where it has a gap
  u8 *outputs[MOST_RANKS];
  u64 bytes;
  u64 stride;  // when DEALT, from the part of an input that one output gets to the next
  Scale scale; // of the result
  u32 places, takers, shape, format, op;
  u32 size; // of an element
};

// Calls `body` with where to read in each input, and the outputs that take the result.
template <typename Body> __device__ inline void each_part(const Fold &job, Body body) {
  bool dealt = job.shape == DEALT;
#pragma unroll 1
  for (u32 part = blockIdx.y; part < (dealt ? job.takers : 1); part += gridDim.y)
    body(part * job.stride, part, dealt ? part + 1 : job.takers);
}

// This block's part of the items `from..to`, in whole steps. It is contiguous, since some mappings of peers'
// memory have small pages.
__device__ inline void narrow_to_block(u64 &from, u64 &to, u32 step) {
  u64 each = ((to - from - 1) / (step * gridDim.x) + 1) * step;
  from += each * blockIdx.x, to = min(to, from + each);
}

// Any operation, format, alignment and number of ranks. A thread keeps its values in a column of shared memory.
extern "C" __global__ void __launch_bounds__(768, 1) fold(Signal signal, Fold job) {
  extern __shared__ uint4 columns[];
  if (is_cancelled(signal)) return;
  u64 mine = ticket(signal);
  auto value = [](u32 place) -> uint4 & { return columns[place * blockDim.x + threadIdx.x]; };
  each_part(job, [&](u64 start, u32 first, u32 end) {
    // A thread takes 16 bytes, or 12 of some pairs. They are counted from the line in which the output starts.
    bool is_even = (job.size & job.size - 1) == 0;
    u32 unit = is_even ? 16 : 12, skew = (u64)job.outputs[first] % LINE;
    if (!is_even || skew & job.size - 1) skew = 0;
    u64 from = 0, to = is_even ? (skew + job.bytes + 15) / 16 : (job.bytes + 11) / 12;
    narrow_to_block(from, to, 32);
#pragma unroll 1
    for (u64 i = from + threadIdx.x; i < to; i += blockDim.x) {
      if ((i + 1) * unit <= skew) continue;
      u64 at = max(i * unit, (u64)skew) - skew, left = min((i + 1) * unit - skew, job.bytes) - at;
#pragma unroll 1
      for (u32 group = 0; group < job.places; group += 4) {
        uint4 loaded[4] = {};
#pragma unroll
        for (u32 k = 0; k < 4; k++)
          if (job.inputs[group + k]) loaded[k] = load(job.inputs[group + k] + start + at, left);
#pragma unroll
        for (u32 k = 0; k < 4; k++)
          if (job.inputs[group + k]) value(group + k) = loaded[k];
      }
      // A scan doubles the reach of every place in each round, as the host's does.
      bool scans = job.shape == SCAN;
#pragma unroll 1
      for (int width = 1; width < job.places; width *= 2)
#pragma unroll 1
        for (int low = scans ? job.places - 1 - width : 0; low >= 0 && low + width < job.places;
             low += scans ? -1 : 2 * width)
          if (job.inputs[low + width])
            value(scans ? low + width : low) = apply(value(low), value(low + width), job.format, job.op);
      uint4 result = scaled(value(0), job.scale, job.format);
#pragma unroll 1
      for (u32 taker = first; taker < end; taker++)
        store(job.outputs[taker] + at, left, scans ? value(taker) : result);
    }
  });
  finish(signal, mine);
}

// Sums the bytes `from..to` of up to `WAYS` places. A warp takes a stretch of each, and has all its loads in flight
// at once, so that a few multiprocessors go a long way.
template <typename F, typename Word, int WAYS>
__device__ inline void sum_words(const Fold &job, u64 start, u32 first, u32 end, u64 from, u64 to) {
  const int DEPTH = (sizeof(Word) < 4 ? 32 : 128 / sizeof(Word)) / WAYS;
  if (from == to) return;
  u64 low = 0, high = (to - from) / sizeof(Word);
  narrow_to_block(low, high, 32 * DEPTH);
#pragma unroll 1
  for (u64 i = low + threadIdx.x / 32 * 32 * DEPTH + threadIdx.x % 32; i < high; i += DEPTH * blockDim.x) {
    u32 left = min(high - i, 32ull * DEPTH);
    Word v[DEPTH][WAYS] = {};
#pragma unroll
    for (int place = 0; place < WAYS; place++)
      if (job.inputs[place])
#pragma unroll
        for (int d = 0; d < DEPTH; d++)
          if (32 * d < left) v[d][place] = ((const Word *)(job.inputs[place] + start + from) + i)[32 * d];
#pragma unroll
    for (int width = 1; width < WAYS; width *= 2)
#pragma unroll
      for (int place = 0; place < WAYS; place += 2 * width)
        if (job.inputs[place + width])
#pragma unroll
          for (int d = 0; d < DEPTH; d++) v[d][place] = each<F, SUM>(v[d][place], v[d][place + width]);
    if (job.scale.kind == OVER)
#pragma unroll
      for (int d = 0; d < DEPTH; d++) v[d][0] = each<F, DIVIDE>(v[d][0], v[d][0], job.scale.value);
#pragma unroll 1
    for (u32 taker = first; taker < end; taker++)
#pragma unroll
      for (int d = 0; d < DEPTH; d++)
        if (32 * d < left) ((Word *)(job.outputs[taker] + from) + i)[32 * d] = v[d][0];
  }
}

// All buffers are aligned to an element. Where they agree on which elements make 16 bytes, it takes that many at a time.
template <typename F, int WAYS> __device__ inline void sum_places(const Fold &job) {
  each_part(job, [&](u64 start, u32 first, u32 end) {
    u64 output = (u64)job.outputs[first], differences = 0;
#pragma unroll
    for (u32 place = 0; place < WAYS; place++) {
      if (job.inputs[place]) differences |= output ^ (u64)job.inputs[place] + start;
      if (first + place < end) differences |= output ^ (u64)job.outputs[first + place];
    }
    u64 head = min(job.bytes, job.bytes < 64 * LINE ? -output % 16 : -output % LINE);
    u64 tail = head + (differences % 16 ? 0 : (job.bytes - head) / 16 * 16);
    sum_words<F, uint4, WAYS>(job, start, first, end, head, tail);
#pragma unroll 1
    for (int is_tail = 0; is_tail < 2; is_tail++)
      sum_words<F, typename F::Bits, WAYS>(job, start, first, end, is_tail ? tail : 0, is_tail ? job.bytes : head);
  });
}

// The commonest folds: sums and averages of floats over at most eight places, with no scan.
#define SUM_KERNEL(NAME, F)                                                                                  \
  extern "C" __global__ void __launch_bounds__(768) NAME(Signal signal, Fold job) {                          \
    if (is_cancelled(signal)) return;                                                                        \
    u64 mine = ticket(signal);                                                                               \
    if (job.places <= 2) sum_places<F, 2>(job);                                                              \
    else if (job.places <= 4) sum_places<F, 4>(job);                                                         \
    else sum_places<F, 8>(job);                                                                              \
    finish(signal, mine);                                                                                    \
  }

SUM_KERNEL(sum_f16, Half)
SUM_KERNEL(sum_bf16, Brain)
SUM_KERNEL(sum_f32, Native<float>)
SUM_KERNEL(sum_f64, Native<double>)

const int EXCHANGE_RANKS = 32;

// A mailbox starts with each block's count of calls, which is there so that a graph can replay the launch.
// Two halves follow, which calls use in turn: a rank that starts call n + 2 has heard from all in call n + 1,
// so they have finished call n. A word holds four bytes of data below the number of its call, so it needs no fence.
const int MAILBOX_HEAD = 256;

struct Exchange {
  u8 *mailboxes[EXCHANGE_RANKS]; // by place
  const u8 *input;
  u8 *output;
  u8 *own;
  const volatile u32 *failed;
  Scale before, after;
  u32 bytes, place, place_bits, format, op;
  u32 half; // the size of one
};

// A whole allreduce. It spins until the other ranks' kernels run, so they must be able to.
// Neighbouring lanes take the same 16 bytes, each to and from the mailbox of one place.
extern "C" __global__ void __launch_bounds__(1024, 1) exchange(Exchange call) {
  follow();
  u32 *calls = (u32 *)call.own + blockIdx.x, number = *calls + 1;
  u32 places = 1 << call.place_bits, place = threadIdx.x & places - 1;
  u32 first = 16 * (thread_index() >> call.place_bits), step = 16 * (thread_count() >> call.place_bits);
  u8 *peer = call.mailboxes[place];
  // Each writer has two planes, for the first and the last eight of every 16 bytes.
  u32 plane = call.half >> (call.place_bits + 1);
  auto slot = [&](u8 *mailbox, u32 at, u32 writer) {
    return mailbox + MAILBOX_HEAD + (number & 1) * call.half + 2 * writer * plane + at;
  };
#pragma unroll 1
  for (u32 at = first; at < call.bytes && peer; at += step) {
    uint4 data = scaled(load(call.input + at, call.bytes - at), call.before, call.format);
    u64 stamp = (u64)number << 32;
    u8 *to = slot(peer, at, call.place);
    asm volatile("st.volatile.v2.u64 [%0], {%2, %3}; st.volatile.v2.u64 [%1], {%4, %5};"
                 :
                 : "l"(to), "l"(to + plane), "l"(stamp | data.x), "l"(stamp | data.y), "l"(stamp | data.z),
                   "l"(stamp | data.w)
                 : "memory");
  }
  __syncthreads();
  if (threadIdx.x == 0) *calls = number;
  u32 present = __ballot_sync(~0u, peer != nullptr);
  // A whole warp goes round for as long as its first lane has data.
#pragma unroll 1
  for (u32 at = first; __any_sync(~0u, at < call.bytes); at += step) {
    u64 stamp = (u64)number << 32, x = stamp, y = stamp, z = stamp, w = stamp;
    // The lanes leave together. Any that left alone would go through the rest one after another.
#pragma unroll 1
    for (u32 spins = 1;; spins++) {
      if (peer && at < call.bytes)
        asm volatile("ld.volatile.v2.u64 {%0, %1}, [%4]; ld.volatile.v2.u64 {%2, %3}, [%5];"
                     : "=l"(x), "=l"(y), "=l"(z), "=l"(w)
                     : "l"(slot(call.own, at, place)), "l"(slot(call.own, at, place) + plane)
                     : "memory");
      if (__all_sync(~0u, (x ^ stamp | y ^ stamp | z ^ stamp | w ^ stamp) >> 32 == 0)) break;
      if (spins % 256 == 0 && __any_sync(~0u, *call.failed)) break;
    }
    uint4 value = make_uint4(x, y, z, w);
#pragma unroll 1
    for (u32 width = 1; width < places; width *= 2) {
      auto above = [=](u32 word) { return __shfl_down_sync(~0u, word, width); };
      uint4 right = make_uint4(above(value.x), above(value.y), above(value.z), above(value.w));
      if (present >> (place + width) & 1) value = apply(value, right, call.format, call.op);
    }
    if (place == 0 && at < call.bytes)
      store(call.output + at, call.bytes - at, scaled(value, call.after, call.format));
  }
}
