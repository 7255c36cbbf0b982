// What the operations do to elements of each format. The numbers are those of src/fold.rs.
//
// All of it agrees with the host bit for bit, also in which of two equal or unordered values wins.

#include "halves.cuh"

// clang-format off
enum Format {
  I8, U8, I32, U32, I64, U64, F16, F32, F64, BF16, E4M3, E5M2, I16, U16, I128, U128, C16, C32, C64,
  FLOAT_INT, DOUBLE_INT, LONG_INT, INT_INT, SHORT_INT, FLOAT_FLOAT, DOUBLE_DOUBLE
};
// clang-format on
enum Op { SUM, PRODUCT, MAX, MIN, AND, OR, XOR, BIT_AND, BIT_OR, BIT_XOR, DIVIDE };
enum Scaling { NONE, TIMES, TIMES_AT, OVER };

struct Scale {
  u32 kind;
  u64 value;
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

// Sets each `T` in `a` to its combination with the one in `b`.
template <typename T, typename Word, typename Combine>
__device__ inline Word lanes(Word a, Word b, Combine combine) {
  const int LANES = sizeof(Word) / sizeof(T);
  if constexpr (LANES == 16) {
    // All at once, bytes would take more registers than any kernel can spare.
#pragma unroll 1
    for (int i = 0; i < 4; i++) a = {a.y, a.z, a.w, lanes<T>(a.x, b.x, combine)}, b = {b.y, b.z, b.w, 0};
  } else {
    T left[LANES], right[LANES];
    memcpy(left, &a, sizeof left), memcpy(right, &b, sizeof right);
#pragma unroll
    for (int i = 0; i < LANES; i++) left[i] = combine(left[i], right[i]);
    memcpy(&a, left, sizeof left);
  }
  return a;
}

template <typename F, Op OP, typename Word> __device__ inline Word each(Word a, Word b, u32 divisor = 1) {
  typedef typename F::Bits Bits;
  return lanes<Bits>(a, b, [=](Bits left, Bits right) -> Bits {
    auto x = F::widen(left), y = F::widen(right);
    if constexpr (OP == SUM) return F::narrow(x + y);
    else if constexpr (OP == PRODUCT) return F::narrow(x * y);
    else if constexpr (OP == DIVIDE) return F::narrow(x / (decltype(x))divisor);
    else return (OP == MAX ? y > x : y < x) ? right : left;
  });
}

// `Wrapping` is the format in which sums and products may overflow. To divide, `b.x` is the divisor.
template <typename F, typename Wrapping = F> __device__ inline uint4 numbers(uint4 a, uint4 b, u32 op) {
  if (op == SUM) return each<Wrapping, SUM>(a, b);
  if (op == PRODUCT) return each<Wrapping, PRODUCT>(a, b);
  if (op == DIVIDE) return each<F, DIVIDE>(a, b, b.x);
  return op == MAX ? each<F, MAX>(a, b) : each<F, MIN>(a, b);
}

__device__ inline bool logic(bool x, bool y, u32 op) { return op == AND ? x & y : op == OR ? x | y : x ^ y; }

template <typename T, typename Unsigned> __device__ inline uint4 integers(uint4 a, uint4 b, u32 op) {
  if (op < AND || op == DIVIDE) return numbers<Native<T>, Native<Unsigned>>(a, b, op);
  return lanes<Unsigned>(a, b, [=](Unsigned x, Unsigned y) -> Unsigned { return logic(x, y, op); });
}

// `sign` is the top bit if they have one.
__device__ inline uint4 wide_integers(uint4 a, uint4 b, u32 op, u64 sign) {
  return lanes<ulonglong2>(a, b, [=](ulonglong2 l, ulonglong2 r) -> ulonglong2 {
    if (op == SUM) return {l.x + r.x, l.y + r.y + (l.x + r.x < l.x)};
    if (op == PRODUCT) return {l.x * r.x, __umul64hi(l.x, r.x) + l.x * r.y + l.y * r.x};
    if (op >= AND) return {logic(l.x | l.y, r.x | r.y, op), 0};
    bool is_less = l.y == r.y ? l.x < r.x : (l.y ^ sign) < (r.y ^ sign);
    return is_less == (op == MAX) ? r : l;
  });
}

template <typename F> __device__ inline uint4 complex_products(uint4 a, uint4 b) {
  typedef typename F::Bits Bits;
  struct Complex {
    Bits re, im;
  };
  auto times = [](Bits x, Bits y) { return F::widen(F::narrow(F::widen(x) * F::widen(y))); };
  return lanes<Complex>(a, b, [=](Complex l, Complex r) -> Complex {
    return {F::narrow(times(l.re, r.re) - times(l.im, r.im)), F::narrow(times(l.re, r.im) + times(l.im, r.re))};
  });
}

// Packed pairs of a value and an index: the better value, or of equal values the lower index.
template <typename Value, typename Index> __device__ inline uint4 located(uint4 a, uint4 b, u32 op) {
  struct Pair {
    u16 halves[(sizeof(Value) + sizeof(Index)) / 2];
  };
  return lanes<Pair>(a, b, [=](Pair left, Pair right) {
    Value x, y;
    Index i, j;
    memcpy(&x, left.halves, sizeof x), memcpy(&i, left.halves + sizeof x / 2, sizeof i);
    memcpy(&y, right.halves, sizeof y), memcpy(&j, right.halves + sizeof y / 2, sizeof j);
    return (op == MAX ? y > x : y < x) || (y == x && j < i) ? right : left;
  });
}

__device__ __noinline__ uint4 apply_any(uint4 a, uint4 b, u32 format, u32 op) {
  if (op >= BIT_AND && op <= BIT_XOR)
    return lanes<u32>(a, b, [=](u32 x, u32 y) { return op == BIT_AND ? x & y : op == BIT_OR ? x | y : x ^ y; });
  switch (format) {
  case I8: return integers<signed char, u8>(a, b, op);
  case U8: return integers<u8, u8>(a, b, op);
  case I16: return integers<short, u16>(a, b, op);
  case U16: return integers<u16, u16>(a, b, op);
  case I32: return integers<int, u32>(a, b, op);
  case U32: return integers<u32, u32>(a, b, op);
  case I64: return integers<long long, u64>(a, b, op);
  case U64: return integers<u64, u64>(a, b, op);
  case I128:
  case U128: return wide_integers(a, b, op, (u64)(format == I128) << 63);
  case F16: return numbers<Half>(a, b, op);
  case F32: return numbers<Native<float>>(a, b, op);
  case F64: return numbers<Native<double>>(a, b, op);
  case BF16: return numbers<Brain>(a, b, op);
  case E4M3: return numbers<Quarter<3, 7, 0x7e>>(a, b, op);
  case E5M2: return numbers<Quarter<2, 15, 0x7b>>(a, b, op);
  case C16: return complex_products<Half>(a, b);
  case C32: return complex_products<Native<float>>(a, b);
  case C64: return complex_products<Native<double>>(a, b);
  case FLOAT_INT: return located<float, int>(a, b, op);
  case DOUBLE_INT: return located<double, int>(a, b, op);
  case LONG_INT: return located<long long, int>(a, b, op);
  case INT_INT: return located<int, int>(a, b, op);
  case SHORT_INT: return located<short, int>(a, b, op);
  case FLOAT_FLOAT: return located<float, float>(a, b, op);
  default: return located<double, double>(a, b, op);
  }
}

// Combines as many elements as fit 16 bytes. A call takes 0.3 µs to find its case, so the commonest are inline.
__device__ inline uint4 apply(uint4 a, uint4 b, u32 format, u32 op) {
  if (op == SUM && format == F32) return each<Native<float>, SUM>(a, b);
  if (op == SUM && format == F64) return each<Native<double>, SUM>(a, b);
  if (op == SUM && format == F16) return each<Half, SUM>(a, b);
  if (op == SUM && format == BF16) return each<Brain, SUM>(a, b);
  return apply_any(a, b, format, op);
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
  if (left < 16 || (u64)from % 4) return load_ragged(from, left);
  const u32 *words = (const u32 *)from;
  return (u64)from % 16 ? make_uint4(words[0], words[1], words[2], words[3]) : *(const uint4 *)from;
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
  return apply_any(value, join(factor, factor), format, scale.kind == OVER ? DIVIDE : PRODUCT);
}
