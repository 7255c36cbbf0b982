// Reductions. Every path combines in the order of the members, so all PEs get the same bits at any count.
#ifndef WEFT_NVSHMEM_REDUCE_CUH
#define WEFT_NVSHMEM_REDUCE_CUH

#include "collective.cuh"

namespace weft_nvshmem {

// Arithmetic on elements that are held as words. `op` may have WEFT_NV_SIGNED added.
template <int ELEMENT> struct Number {
  typedef typename Word<ELEMENT & WEFT_NV_SIZE>::Type Bits;
  static WEFT_NV_INLINE Bits combine(int op, Bits a, Bits b) {
    const Bits sign = op & WEFT_NV_SIGNED ? (Bits)1 << (8 * sizeof(Bits) - 1) : 0;
    switch (op & ~WEFT_NV_SIGNED) {
    case WEFT_NV_SUM:
      return a + b;
    case WEFT_NV_AND:
      return a & b;
    case WEFT_NV_OR:
      return a | b;
    case WEFT_NV_XOR:
      return a ^ b;
    case WEFT_NV_PROD:
      return 1u * a * b;
    case WEFT_NV_MIN:
      return (b ^ sign) < (a ^ sign) ? b : a;
    default:
      return (b ^ sign) > (a ^ sign) ? b : a;
    }
  }
};

template <class T> WEFT_NV_INLINE T combine_real(int op, T a, T b) {
  return op == WEFT_NV_SUM ? a + b : op == WEFT_NV_PROD ? a * b : (op == WEFT_NV_MIN ? b < a : b > a) ? b : a;
}

WEFT_NV_INLINE float from_half(u16 bits) {
  float value;
  asm("cvt.f32.f16 %0, %1;" : "=f"(value) : "h"(bits));
  return value;
}

WEFT_NV_INLINE u16 to_half(float value) {
  u16 bits;
  asm("cvt.rn.f16.f32 %0, %1;" : "=h"(bits) : "f"(value));
  return bits;
}

WEFT_NV_INLINE float from_brain(u16 bits) { return __uint_as_float((u32)bits << 16); }

// To the nearest, and to even on a tie.
WEFT_NV_INLINE u16 to_brain(float value) {
  u32 bits = __float_as_uint(value);
  return value != value ? 0x7fff : (bits + 0x7fff + (bits >> 16 & 1)) >> 16;
}

#define WEFT_NV_REAL(KIND, SIZE, DECODE, ENCODE)                                                             \
  template <> struct Number<KIND | SIZE> {                                                                   \
    typedef Word<SIZE>::Type Bits;                                                                           \
    static WEFT_NV_INLINE Bits combine(int op, Bits a, Bits b) {                                             \
      return ENCODE(combine_real(op, DECODE(a), DECODE(b)));                                                 \
    }                                                                                                        \
  };
WEFT_NV_REAL(WEFT_NV_FLOAT, 2, from_half, to_half)
WEFT_NV_REAL(WEFT_NV_BRAIN, 2, from_brain, to_brain)
WEFT_NV_REAL(WEFT_NV_FLOAT, 4, bits_of<float>, bits_of<u32>)
WEFT_NV_REAL(WEFT_NV_FLOAT, 8, bits_of<double>, bits_of<u64>)
#undef WEFT_NV_REAL

// A value and its location, for maxloc.
template <> struct Number<WEFT_NV_FLOAT | 16> {
  typedef uint4 Bits;
  static WEFT_NV_INLINE Bits combine(int, Bits a, Bits b) {
    return bits_of<double2>(a).x > bits_of<double2>(b).x ? a : b;
  }
};

// Combines all the elements in a word of type W.
template <class N, class W> WEFT_NV_INLINE W combine_lanes(int op, W a, W b) {
  struct Lanes {
    typename N::Bits at[sizeof(W) / sizeof(typename N::Bits)];
  };
  Lanes left = bits_of<Lanes>(a), right = bits_of<Lanes>(b);
#pragma unroll
  for (u32 i = 0; i < sizeof(W) / sizeof(typename N::Bits); i++)
    left.at[i] = N::combine(op, left.at[i], right.at[i]);
  return bits_of<W>(left);
}

// The same, with the choice of operation made once for all lanes.
template <class N, class W> WEFT_NV_INLINE W combine(int op, W a, W b) {
  if (op == WEFT_NV_SUM) return combine_lanes<N>(WEFT_NV_SUM, a, b);
  return combine_lanes<N>(op, a, b);
}

// A short allreduce with no meeting. Each PE sends every other its elements in 8-byte packets, half data and
// half the number of the exchange. Two buffers alternate, since nobody can be two exchanges ahead.
template <class S, class N> struct Exchange {
  typedef typename N::Bits T;
  static const u32 PACKETS = (sizeof(T) + 3) / 4, ROOM = SCRATCH / 16;
  struct Parts {
    u32 at[PACKETS];
  };

  static WEFT_NV_INLINE bool suits(const Members &team, u64 count) {
    const u64 MOST = S::LEVEL == THREAD ? 4 : S::LEVEL == WARP ? 64 : 1024;
    return S::parts() == 1 && count <= MOST && count * PACKETS * team.size <= ROOM;
  }

  static WEFT_NV_INLINE void run(const Members &team, int op, T *dest, const T *source, u32 count) {
    if (!S::WHOLE_KERNEL) S::sync();
    u32 number = (u32)load_fresh(&team.area()->exchanges) + 1;
    if (number == 0) {
      // The numbers start again, so old packets must go.
      meet<S>(team, true);
      for (u32 i = S::rank(); i < 2 * ROOM; i += S::size()) team.area()->scratch[i] = 0;
      meet<S>(team, true);
      number = 1;
    }
    u64 *buffer = team.area()->scratch + number % 2 * ROOM;
#pragma unroll 1
    for (u32 i = S::rank(); i < count; i += S::size()) {
      Parts parts = {};
      memcpy(&parts, source + i, sizeof(T));
#pragma unroll 1
      for (int step = 1; step < team.size; step++) {
        volatile u64 *to = on(team.pe(team.after(step)), buffer) + (team.me * count + i) * PACKETS;
        for (u32 j = 0; j < PACKETS; j++) to[j] = (u64)number << 32 | parts.at[j];
      }
    }
    S::sync();
    if (S::rank() == 0) *(volatile u64 *)&team.area()->exchanges = number;
    Patience patience;
#pragma unroll 1
    for (u32 i = S::rank(); i < count; i += S::size()) {
      T own = source[i], total = own;
#pragma unroll 1
      for (int member = 0; member < team.size; member++) {
        T next = member == team.me ? own : receive(buffer + (member * count + i) * PACKETS, number, patience);
        total = member == 0 ? next : N::combine(op, total, next);
      }
      dest[i] = total;
    }
    S::sync();
  }

  static WEFT_NV_INLINE T receive(const u64 *from, u32 number, Patience &patience) {
    Parts parts;
    for (;; patience.spend()) {
      bool whole = true;
      for (u32 j = 0; j < PACKETS; j++) {
        u64 packet = load_fresh(from + j);
        whole &= packet >> 32 == number;
        parts.at[j] = (u32)packet;
      }
      if (whole) return bits_of<T>(parts);
    }
  }
};

// Reads words from every member, and writes the result here or to `everyone`. One thread does both for a
// word, so the destination may be the source.
template <class S, class N, class W>
WEFT_NV_INLINE void reduce_words(const Members &team, int op, W *dest, const W *source, u64 count,
                                 bool everyone) {
#pragma unroll 1
  for (u64 i = S::part() * S::size() + S::rank(); i < count; i += S::parts() * S::size()) {
    W total = load_fresh(on(team.pe(0), source + i)), next = total;
    if (team.size > 1) next = load_fresh(on(team.pe(1), source + i));
#pragma unroll 1
    for (int member = 2; member <= team.size; member++) {
      W word = next;
      if (member < team.size) next = load_fresh(on(team.pe(member), source + i));
      total = combine<N>(op, total, word);
    }
#pragma unroll 1
    for (int step = 0; step < (everyone ? team.size : 1); step++)
      *on(team.pe(team.after(step)), dest + i) = total;
  }
}

// An allreduce, in which each member reduces a slice for all, or with `scatter` a reduce-scatter.
template <class S, int ELEMENT>
WEFT_NV_INLINE int reduce(const char *call, int op, bool scatter, int handle, void *dest, const void *source,
                          u64 count) {
  typedef Number<ELEMENT> N;
  typedef typename N::Bits T;
  const u64 LANES = 16 / sizeof(T);
  Members team(call, handle);
  if (team.size == 0) return 1;
  check(call, dest, count * sizeof(T));
  check(call, source, count * sizeof(T) * (scatter ? team.size : 1));
  if (count == 0) return 0;
  if (team.meeting == THROUGH_HOST)
    return delegate<S>(scatter ? REDUCE_SCATTER : REDUCE, op, ELEMENT, handle, dest, source, count);
  T *to = (T *)dest;
  const T *from = (const T *)source;
  if (scatter) {
    from += team.me * count;
  } else if (Exchange<S, N>::suits(team, count) && !is_between_gates<S>(team)) {
    Exchange<S, N>::run(team, op, to, from, (u32)count);
    return 0;
  } else {
    u64 share = (count / LANES / team.size + 1) * LANES, first = min(share * team.me, count);
    to += first, from += first, count = min(share, count - first);
  }
  arrive<S>(team);
  u64 whole = ((u64)to | (u64)from) % 16 == 0 ? count / LANES * LANES : 0;
  reduce_words<S, N>(team, op, (uint4 *)to, (const uint4 *)from, whole / LANES, !scatter);
  reduce_words<S, N>(team, op, to + whole, from + whole, count - whole, !scatter);
  meet<S>(team, true);
  return 0;
}

} // namespace weft_nvshmem

#endif
