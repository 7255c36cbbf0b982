// Combines the ranks' inputs and writes the result to the ranks' outputs, in one pass.
//
// Each thread reads all inputs of an element before it writes any output, so they may coincide.

#include "signal.cuh"

#include "halves.cuh"

const int MOST_RANKS = 8;

// In the order of `Operation` in kernel.rs.
enum Op { SUM, PRODUCT, MIN, MAX, SIGNED_MIN, SIGNED_MAX, AND, OR, XOR, BIT_AND, BIT_OR, BIT_XOR };

struct Reduction {
  u64 inputs[MOST_RANKS];
  u64 outputs[MOST_RANKS]; // zero where a rank wants none
  u64 count;
  u64 vector_count; // this many leading elements lie in whole, aligned vectors in every buffer
  u32 present;      // a bit for each place in `inputs` that a rank fills
  u32 op;
};

template <typename T, int LANES> struct alignas(sizeof(T) * LANES) Vector {
  T lane[LANES];
};

// A 16-bit float, which rounds after each operation as it does on the host.
template <typename F> struct Short {
  u16 bits;
  __device__ operator float() const { return F::widen(bits); }
  __device__ Short operator+(Short other) const { return {F::narrow(F::widen(bits) + F::widen(other.bits))}; }
  __device__ Short operator*(Short other) const { return {F::narrow(F::widen(bits) * F::widen(other.bits))}; }
};

// These agree with the host's bit for bit, also in which of two equal or unordered values wins.
template <Op OP, typename T> __device__ inline T combine(T a, T b) {
  if constexpr (OP == SUM) return a + b;
  else if constexpr (OP == PRODUCT) return a * b;
  else if constexpr (OP == MIN) return b < a ? b : a;
  else if constexpr (OP == MAX) return b > a ? b : a;
  else if constexpr (OP == AND) return (a != 0) & (b != 0);
  else if constexpr (OP == OR) return (a != 0) | (b != 0);
  else if constexpr (OP == XOR) return (a != 0) ^ (b != 0);
  else if constexpr (OP == BIT_AND) return a & b;
  else if constexpr (OP == BIT_OR) return a | b;
  else if constexpr (OP == BIT_XOR) return a ^ b;
  else {
    const T sign = (T)1 << (8 * sizeof(T) - 1);
    return combine<OP == SIGNED_MIN ? MIN : MAX, T>(a ^ sign, b ^ sign) ^ sign;
  }
}

// A balanced tree over the places that are present, the lower on the left. The result is left in `v[0]`.
template <Op OP, typename T, int LANES>
__device__ inline void tree(Vector<T, LANES> (&v)[MOST_RANKS], u32 present) {
#pragma unroll
  for (int width = 1; width < MOST_RANKS; width *= 2)
#pragma unroll
    for (int left = 0; left < MOST_RANKS; left += 2 * width)
      if (present & 1 << (left + width))
#pragma unroll
        for (int i = 0; i < LANES; i++)
          v[left].lane[i] = combine<OP>(v[left].lane[i], v[left + width].lane[i]);
}

template <typename T, int LANES, Op... OPS>
__device__ inline void reduce_range(const Reduction &job, u64 first, u64 end) {
  typedef Vector<T, LANES> V;
#pragma unroll 1
  for (u64 i = first / LANES + thread_index(); i < end / LANES; i += thread_count()) {
    V v[MOST_RANKS];
#pragma unroll
    for (int rank = 0; rank < MOST_RANKS; rank++)
      if (job.present & 1 << rank) v[rank] = ((const V *)job.inputs[rank])[i];
    (void)((job.op == OPS && (tree<OPS>(v, job.present), true)) || ...);
#pragma unroll
    for (int rank = 0; rank < MOST_RANKS; rank++)
      if (job.outputs[rank]) ((V *)job.outputs[rank])[i] = v[0];
  }
}

#define REDUCE(NAME, T, LANES, ...)                                                                          \
  extern "C" __global__ void __launch_bounds__(256) NAME(Signal signal, Reduction job) {                     \
    u64 mine = ticket(signal);                                                                               \
    reduce_range<T, LANES, __VA_ARGS__>(job, 0, job.vector_count);                                           \
    reduce_range<T, 1, __VA_ARGS__>(job, job.vector_count, job.count);                                       \
    finish(signal, mine);                                                                                    \
  }
#define ARITHMETIC SUM, PRODUCT, MIN, MAX
#define INTEGER ARITHMETIC, SIGNED_MIN, SIGNED_MAX, AND, OR, XOR, BIT_AND, BIT_OR, BIT_XOR

REDUCE(reduce_u8, u8, 4, INTEGER)
REDUCE(reduce_u16, u16, 4, INTEGER)
REDUCE(reduce_u32, u32, 4, INTEGER)
REDUCE(reduce_u64, u64, 2, INTEGER)
REDUCE(reduce_f16, Short<Half>, 4, ARITHMETIC)
REDUCE(reduce_bf16, Short<Brain>, 4, ARITHMETIC)
REDUCE(reduce_f32, float, 4, ARITHMETIC)
REDUCE(reduce_f64, double, 2, ARITHMETIC)
