/* The data that benchmarks send, and its checks. No check exits early, so that they are vectorised. */
#pragma once

#include "harness.h"

typedef unsigned long __attribute__((aligned(1), may_alias)) word;

static const unsigned long WORD_STEP = 0x9e3779b97f4a7c15;

/* The first word of what `source` sends in this call, in the block for `target`. */
static inline unsigned long seed(int source, int target) {
  return stamp * 0xc2b2ae3d27d4eb4f + source * 0x165667b19e3779f9 + target * 0x27d4eb2f165667c5;
}

static inline void fill(char *data, long length, unsigned long value) {
  for (long i = 0; i < length / 8; i++, value += WORD_STEP) ((word *)data)[i] = value;
  for (long i = length & ~7; i < length; i++, value >>= 8) data[i] = value;
}

static inline void expect(const char *data, long length, unsigned long value) {
  unsigned long wrong = 0;
  for (long i = 0; i < length / 8; i++, value += WORD_STEP) wrong |= ((const word *)data)[i] ^ value;
  for (long i = length & ~7; i < length; i++, value >>= 8) wrong |= (unsigned char)(data[i] ^ value);
  if (wrong) fail("wrong data arrived");
}

/* Whole numbers, whose sums are exact in any order. */
static inline double first_term(int source) { return (double)(stamp % 1024 * 16 + source); }

static inline void fill_doubles(char *data, long length, double first) {
  for (int i = 0; i < length / 8; i++) ((double *)data)[i] = first + i;
}

static inline void expect_doubles(const char *data, long length, double first, int step) {
  unsigned long wrong = 0;
  for (int i = 0; i < length / 8; i++) {
    union {
      double value;
      unsigned long bits;
    } wanted = {first + (double)i * step};
    wrong |= ((const word *)data)[i] ^ wanted.bits;
  }
  if (wrong) fail("a wrong sum arrived");
}

/* The sum over the first `terms` ranks, from element `skipped` on. */
static inline void expect_sum(int terms, long skipped) {
  expect_doubles(in, bytes, terms * (first_term(0) + skipped + (terms - 1) / 2.0), terms);
}

static inline void write_one(void) { fill(out, bytes, seed(rank, 0)); }
static inline void write_all(void) { fill(out, (long)current->copies * bytes, seed(rank, 0)); }
static inline void write_terms(void) { fill_doubles(out, bytes, first_term(rank)); }
static inline void check_partner(void) { expect(in, bytes, seed(partner, 0)); }
static inline void check_previous(void) { expect(in, bytes, seed(previous, 0)); }
static inline void check_all(void) { expect(in, (long)current->copies * bytes, seed(previous, 0)); }
static inline void check_sum(void) { expect_sum(ranks, 0); }

static inline void write_root(void) {
  if (rank == root) write_one();
}

static inline void check_root(void) {
  if (rank != root) expect(in, bytes, seed(root, 0));
}
