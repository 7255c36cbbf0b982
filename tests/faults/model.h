/* For the random program: its dice, and typed arrays that a model can read and write as numbers. */
#pragma once

#include "../harness.h"

#include <mpi.h>
#include <unistd.h>

/* All ranks roll the shared dice alike, and so agree on the program. Each has dice of its own too. */
static uint64_t shared_dice, own_dice;

static inline int roll(int limit) { return random_below(&shared_dice, limit); }
static inline int roll_own(int limit) { return random_below(&own_dice, limit); }

/* Most counts are small, and some are past every change of protocol. */
static inline int roll_count(int most) {
  static const int LIMITS[] = {2, 16, 16, 16, 16, 200, 200, 200, 200, 3000, 3000, 3000, 40000, 40000, 400000};
  int limit = LIMITS[roll(LENGTH(LIMITS))];
  return roll(limit < most ? limit : most);
}

static inline void dawdle(void) {
  int chance = roll_own(400);
  if (chance < 12) usleep(roll_own(chance ? 300 : 8000));
}

typedef enum { BYTES, INTS, LONGS, DOUBLES, ELEMENTS } Element;
enum { WIDEST_STRIDE = 3, UNTOUCHED = 0x5a };

static const int WIDTHS[] = {1, sizeof(int), sizeof(long), sizeof(double)};
/* By element and stride. */
static MPI_Datatype types[ELEMENTS][WIDEST_STRIDE + 1];

static inline void make_types(void) {
  MPI_Datatype plain[] = {MPI_UNSIGNED_CHAR, MPI_UNSIGNED, MPI_UNSIGNED_LONG, MPI_DOUBLE};
  for (int element = 0; element < ELEMENTS; element++) {
    types[element][1] = plain[element];
    for (int stride = 2; stride <= WIDEST_STRIDE; stride++) {
      MPI_Type_create_resized(plain[element], 0, stride * WIDTHS[element], &types[element][stride]);
      MPI_Type_commit(&types[element][stride]);
    }
  }
}

typedef struct {
  char *memory;
  size_t bytes;
  Element element;
  int stride;
  MPI_Datatype type;
} Array;

/* It has room for one more item, as a guard. */
static inline Array array_of(Element element, int stride, long count) {
  size_t bytes = (count + 1) * stride * WIDTHS[element];
  return (Array){memset(malloc(bytes), UNTOUCHED, bytes), bytes, element, stride, types[element][stride]};
}

static inline Array array_like(Array other) {
  other.memory = memset(malloc(other.bytes), UNTOUCHED, other.bytes);
  return other;
}

static inline int roll_stride(void) { return roll_own(3) ? 1 : 1 + roll_own(WIDEST_STRIDE); }

/* Integers wrap around. */
static inline void put(Array array, long index, unsigned long number) {
  index *= array.stride;
  switch (array.element) {
  case BYTES:
    ((unsigned char *)array.memory)[index] = number;
    break;
  case INTS:
    ((unsigned *)array.memory)[index] = number;
    break;
  case LONGS:
    ((unsigned long *)array.memory)[index] = number;
    break;
  default:
    ((double *)array.memory)[index] = number;
  }
}

/* Item `index` of the data that `seed` names. It fits every element, so maxima do not depend on the type. */
static inline unsigned long item(unsigned seed, long index) {
  return (seed * 37u + index * 7 + index / 251) % 251;
}

static inline void put_items(Array array, long start, long count, unsigned seed) {
  for (long i = 0; i < count; i++) put(array, start + i, item(seed, i));
}
