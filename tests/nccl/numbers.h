/* NCCL's types on the host, written another way than in the kernels. Values are passed as their bits. */
#pragma once

#include <math.h>

#include "ranks.h"

/* A type with no fraction is an integer. `top` is the code of infinity, or of the value that stands in for it. */
static const struct {
  int bytes, is_signed, fraction;
  uint64_t top;
} TYPES[ncclNumTypes] = {{1, 1}, {1, 0}, {4, 1}, {4, 0}, {8, 1}, {8, 0}, {2, 1, 10, 0x7c00}, {4, 1, 23, 0x7f800000},
                         {8, 1, 52}, {2, 1, 7, 0x7f80}, {1, 1, 3, 0x7e}, {1, 1, 2, 0x7b}};

static uint64_t sign_of(int type) { return 1ull << (8 * TYPES[type].bytes - 1); }

static double decode(int type, uint64_t bits) {
  if (type == ncclDouble) return (union { uint64_t bits; double value; }){bits}.value;
  uint64_t one = 1ull << TYPES[type].fraction, size = bits & (sign_of(type) - 1);
  int exponent = size / one, bias = sign_of(type) / one / 2 - 1;
  double value = ldexp(exponent ? one + size % one : 2 * size, exponent - bias - TYPES[type].fraction);
  return bits & sign_of(type) ? -value : value;
}

/* The nearest code, found by bisection, and on a tie the even one. */
static uint64_t encode(int type, double value) {
  if (type == ncclDouble) return (union { double value; uint64_t bits; }){value}.bits;
  uint64_t low = 0, high = TYPES[type].top;
  while (high - low > 1) *(decode(type, (low + high) / 2) <= fabs(value) ? &low : &high) = (low + high) / 2;
  double past = 2 * fabs(value) - decode(type, low) - decode(type, high);
  return (past > 0 || (past == 0 && low % 2) ? high : low) | (signbit(value) ? sign_of(type) : 0);
}

static __int128 integer(int type, uint64_t bits) {
  return TYPES[type].is_signed && bits & sign_of(type) ? bits - (__int128)2 * sign_of(type) : bits;
}

static uint64_t wrap(int type, uint64_t bits) { return bits & (2 * sign_of(type) - 1); }

static uint64_t combine(int type, int op, uint64_t a, uint64_t b) {
  if (!TYPES[type].fraction) {
    if (op == ncclSum || op == ncclProd) return wrap(type, op == ncclSum ? a + b : a * b);
    return (op == ncclMax) == (integer(type, b) > integer(type, a)) ? b : a;
  }
  double x = decode(type, a), y = decode(type, b);
  if (op == ncclSum || op == ncclProd) return encode(type, op == ncclSum ? x + y : x * y);
  return (op == ncclMax ? y > x : y < x) ? b : a;
}

static uint64_t share(int type, uint64_t bits) {
  return TYPES[type].fraction ? encode(type, decode(type, bits) / size) : wrap(type, integer(type, bits) / size);
}

/* The order that Weft promises: the first pairs, until a power of two is left, then a balanced tree. */
static uint64_t tree(int type, int op, uint64_t *values) {
  int leaves = 1 << (31 - __builtin_clz(size)), pairs = size - leaves;
  for (int i = 0; i < leaves; i++)
    values[i] = i < pairs ? combine(type, op, values[2 * i], values[2 * i + 1]) : values[i + pairs];
  for (; leaves > 1; leaves /= 2)
    for (int i = 0; i < leaves / 2; i++) values[i] = combine(type, op, values[2 * i], values[2 * i + 1]);
  return values[0];
}

/* Any integer, or a number between -3 and 3. */
static uint64_t sample(int type, int rank, size_t index) {
  uint64_t mixed = (index * 8 + rank + 1) * 0x9e3779b97f4a7c15;
  mixed = (mixed ^ mixed >> 29) * 0xbf58476d1ce4e5b9;
  return TYPES[type].fraction ? encode(type, (int64_t)mixed * 0x3p-63) : wrap(type, mixed ^ mixed >> 32);
}
