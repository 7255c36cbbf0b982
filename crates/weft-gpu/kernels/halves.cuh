// The 16-bit floating-point formats: how their bits widen to a float, and how one rounds back.

struct Half {
  typedef u16 Bits;
  static __device__ float widen(u16 bits) {
    float value;
    asm("cvt.f32.f16 %0, %1;" : "=f"(value) : "h"(bits));
    return value;
  }
  static __device__ u16 narrow(float value) {
    u16 bits;
    asm("cvt.rn.f16.f32 %0, %1;" : "=h"(bits) : "f"(value));
    return bits;
  }
};

// Drops the low `DROP` bits, to the nearest and on a tie to even.
template <int DROP> __device__ u32 round_off(u32 bits) {
  return (bits + (1u << (DROP - 1)) - 1 + (bits >> DROP & 1)) >> DROP;
}

struct Brain {
  typedef u16 Bits;
  static __device__ float widen(u16 bits) { return __uint_as_float((u32)bits << 16); }
  static __device__ u16 narrow(float value) {
    return value != value ? 0x7fff : round_off<16>(__float_as_uint(value));
  }
};
