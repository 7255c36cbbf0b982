// The kernels of stream-ordered collectives. Their arguments are laid out as in src/ordered.rs.
//
// One kernel serves every type and operation: they move 16 bytes at a time, and choose only inside `apply`.

#include "run.cuh"

#include "halves.cuh"

const int MOST_RANKS = 8;

enum Format { I8, U8, I32, U32, I64, U64, F16, F32, F64, BF16, E4M3, E5M2 };
enum Op { SUM, PRODUCT, MAX, MIN, DIVIDE };
enum Scaling { NONE, TIMES, TIMES_AT, OVER };

struct Scale {
  u32 kind;
  u64 value;
};

struct Fold {
  u8 *inputs[MOST_RANKS];
  u8 *output;
  u64 bytes;
  Scale scale; // of the result
  u32 present; // a bit for each place in `inputs` that a rank fills
  u32 format;
  u32 op;
};

// Each format says how its bits widen to a value that can be computed with, and how that rounds back.
template <typename T> struct Native {
  typedef T Bits;
  static __device__ T widen(T bits) { return bits; }
  static __device__ T narrow(T value) { return value; }
};

// Results saturate at the largest finite value, whose bits are `LARGEST`.
template <int FRACTION, int BIAS, u32 LARGEST> struct Quarter {
  typedef u8 Bits;
  static __device__ float widen(u8 bits) {
    u16 size = (bits & 0x7f) == 0x7f ? 0x7fff : (bits & 0x7f) << (10 - FRACTION);
    return Half::widen((bits & 0x80) << 8 | size) * (1 << (15 - BIAS));
  }
  static __device__ u8 narrow(float value) {
    if (value != value) return 0x7f;
    float size = fabsf(value);
    u32 bits = size * (1 << (BIAS - 1)) < 1
                   ? __float2uint_rn(size * (1 << (BIAS - 1 + FRACTION)))
                   : round_off<23 - FRACTION>(__float_as_uint(size)) - ((127 - BIAS) << FRACTION);
    return __float_as_uint(value) >> 24 & 0x80 | min(bits, LARGEST);
  }
};

// As on the host, the left of two equal or unordered values wins. To divide, `b.x` is the divisor.
template <typename F, Op OP> __device__ inline uint4 each(uint4 a, uint4 b) {
  typedef typename F::Bits Bits;
  const int LANES = 16 / sizeof(Bits);
  Bits left[LANES], right[LANES];
  memcpy(left, &a, 16), memcpy(right, &b, 16);
#pragma unroll
  for (int i = 0; i < LANES; i++) {
    auto x = F::widen(left[i]), y = F::widen(right[i]);
    if constexpr (OP == SUM) left[i] = F::narrow(x + y);
    else if constexpr (OP == PRODUCT) left[i] = F::narrow(x * y);
    else if constexpr (OP == DIVIDE) left[i] = F::narrow(x / (decltype(x))b.x);
    else left[i] = (OP == MAX ? y > x : y < x) ? right[i] : left[i];
  }
  memcpy(&a, left, 16);
  return a;
}

// `Wrapping` is the format in which sums and products may overflow.
template <typename F, typename Wrapping = F> __device__ inline uint4 apply_in(uint4 a, uint4 b, u32 op) {
  if (op == SUM) return each<Wrapping, SUM>(a, b);
  if (op == PRODUCT) return each<Wrapping, PRODUCT>(a, b);
  if (op == DIVIDE) return each<F, DIVIDE>(a, b);
  return op == MAX ? each<F, MAX>(a, b) : each<F, MIN>(a, b);
}

__device__ __noinline__ uint4 apply(uint4 a, uint4 b, u32 format, u32 op) {
  switch (format) {
  case I8: return apply_in<Native<signed char>, Native<u8>>(a, b, op);
  case U8: return apply_in<Native<u8>>(a, b, op);
  case I32: return apply_in<Native<int>, Native<u32>>(a, b, op);
  case U32: return apply_in<Native<u32>>(a, b, op);
  case I64: return apply_in<Native<long long>, Native<u64>>(a, b, op);
  case U64: return apply_in<Native<u64>>(a, b, op);
  case F16: return apply_in<Half>(a, b, op);
  case F32: return apply_in<Native<float>>(a, b, op);
  case F64: return apply_in<Native<double>>(a, b, op);
  case BF16: return apply_in<Brain>(a, b, op);
  case E4M3: return apply_in<Quarter<3, 7, 0x7e>>(a, b, op);
  default: return apply_in<Quarter<2, 15, 0x7b>>(a, b, op);
  }
}

__device__ inline uint4 join(u64 low, u64 high) { return make_uint4(low, low >> 32, high, high >> 32); }

__device__ __noinline__ uint4 load_ragged(const u8 *from, u64 left) {
  u32 words[4] = {};
#pragma unroll
  for (int i = 0; i < 4; i++)
    if ((u64)from % 4 == 0 && left >= 4 * i + 4) words[i] = ((const u32 *)from)[i];
    else
#pragma unroll
      for (int j = 0; j < 4; j++)
        if (4 * i + j < left) words[i] |= (u32)from[4 * i + j] << 8 * j;
  return make_uint4(words[0], words[1], words[2], words[3]);
}

// The next 16 bytes, or the `left` that remain.
__device__ inline uint4 load(const u8 *from, u64 left) {
  return (u64)from % 16 == 0 && left >= 16 ? *(const uint4 *)from : load_ragged(from, left);
}

__device__ inline void store(u8 *to, u64 left, uint4 value) {
  if ((u64)to % 16 == 0 && left >= 16) return (void)(*(uint4 *)to = value);
  u32 words[4] = {value.x, value.y, value.z, value.w};
#pragma unroll
  for (int i = 0; i < 4; i++)
    if ((u64)to % 4 == 0 && left >= 4 * i + 4) ((u32 *)to)[i] = words[i];
    else
#pragma unroll
      for (int j = 0; j < 4; j++)
        if (4 * i + j < left) to[4 * i + j] = words[i] >> 8 * j;
}

__device__ inline uint4 scaled(uint4 value, Scale scale, u32 format) {
  if (scale.kind == NONE) return value;
  u64 factor = scale.value;
  if (scale.kind != OVER) {
    u32 size = format == I64 || format == U64 || format == F64   ? 8
               : format == I32 || format == U32 || format == F32 ? 4
               : format == F16 || format == BF16                 ? 2
                                                                 : 1;
    if (scale.kind == TIMES_AT) {
      uint4 stored = load_ragged((const u8 *)factor, size);
      factor = (u64)stored.y << 32 | stored.x;
    }
    for (; size < 8; size *= 2) factor |= factor << 8 * size;
  }
  return apply(value, join(factor, factor), format, scale.kind == OVER ? DIVIDE : PRODUCT);
}

// Stores a balanced tree over the places that are present, the lower on the left.
__device__ inline void conclude(const Fold &job, uint4 (&v)[MOST_RANKS], u64 at) {
#pragma unroll
  for (int width = 1; width < MOST_RANKS; width *= 2)
#pragma unroll
    for (int left = 0; left < MOST_RANKS; left += 2 * width)
      if (job.present & 1 << (left + width)) v[left] = apply(v[left], v[left + width], job.format, job.op);
  store(job.output + at, job.bytes - at, scaled(v[0], job.scale, job.format));
}

extern "C" __global__ void __launch_bounds__(768) fold(Fold job) {
#pragma unroll 1
  for (u64 at = 16 * thread_index(); at < job.bytes; at += 16 * thread_count()) {
    uint4 v[MOST_RANKS];
#pragma unroll
    for (int place = 0; place < MOST_RANKS; place++)
      if (job.present & 1 << place) v[place] = load(job.inputs[place] + at, job.bytes - at);
    conclude(job, v, at);
  }
}

struct Runs {
  Run run[MOST_RANKS];
};

extern "C" __global__ void __launch_bounds__(768) move(Runs runs) {
#pragma unroll 1
  for (int i = 0; i < MOST_RANKS && runs.run[i].bytes; i++)
    copy_run(runs.run[i], thread_index(), thread_count());
}

const int EXCHANGE_THREADS = 4096;

// A word holds four bytes of data below the number of the call that wrote it, so it needs no fence.
// Calls alternate between two halves: a rank that starts call n + 2 has heard from all in call n + 1, so
// they have finished call n.
struct Mailbox {
  u32 calls[1024]; // for each block; the count is here so that a graph can replay the launch
  volatile u64 words[2][MOST_RANKS][4][EXCHANGE_THREADS];
};

struct Exchange {
  Fold job; // its inputs are the ranks' mailboxes
  const u8 *input;
  Scale scale; // of the input
  Mailbox *own;
  const volatile u32 *failed;
  u32 place;
};

// A whole allreduce. It spins until the other ranks' kernels run, so they must be able to.
extern "C" __global__ void __launch_bounds__(256) exchange(Exchange call) {
  const Fold &job = call.job;
  u64 me = thread_index(), at = 16 * me;
  u32 number = call.own->calls[blockIdx.x] + 1;
  uint4 own = at < job.bytes ? load(call.input + at, job.bytes - at) : uint4{};
  __syncthreads();
  if (threadIdx.x == 0) call.own->calls[blockIdx.x] = number;
  if (at >= job.bytes) return;
  own = scaled(own, call.scale, job.format);

  u32 others = job.present & ~(1 << call.place);
  u64 stamp = (u64)number << 32;
#pragma unroll
  for (int place = 0; place < MOST_RANKS; place++)
    if (others & 1 << place) {
      auto &to = ((Mailbox *)job.inputs[place])->words[number & 1][call.place];
      to[0][me] = stamp | own.x, to[1][me] = stamp | own.y, to[2][me] = stamp | own.z, to[3][me] = stamp | own.w;
    }
  uint4 v[MOST_RANKS];
  for (u32 spins = 1;; spins++) {
    u64 stale = 0;
#pragma unroll
    for (int place = 0; place < MOST_RANKS; place++) {
      v[place] = own;
      if (others & 1 << place) {
        auto &from = call.own->words[number & 1][place];
        u64 x = from[0][me], y = from[1][me], z = from[2][me], w = from[3][me];
        stale |= x ^ stamp | y ^ stamp | z ^ stamp | w ^ stamp;
        v[place] = make_uint4(x, y, z, w);
      }
    }
    if (stale >> 32 == 0) break;
    if (spins % 256 == 0 && *call.failed) return;
  }
  conclude(job, v, at);
}
