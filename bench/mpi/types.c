/* Derived types. A size is the data that moves, without the holes. Each type repeats a tile, from which the
 * check knows, without MPI's help, which bytes must arrive and which must stay zero. */
#include <stddef.h>

#include "calls.h"

enum { MASK_WORDS = 1024 };

static MPI_Datatype type;
static int count;
static long span; /* with the holes */
static unsigned long mask[MASK_WORDS];
static int mask_words;

static int tiles(void) { return bytes / current->step; }

static void begin_tile(int extent) {
  memset(mask, 0, sizeof mask);
  mask_words = extent / 8, span = (long)tiles() * extent, count = 1;
}

static void mark(int offset, int length) { memset((char *)mask + offset, -1, length); }

/* Repeats the tile through the mask, which gives the check a long inner loop. */
static void commit(void) {
  int tile = mask_words;
  for (mask_words = MASK_WORDS / tile * tile; tile < MASK_WORDS; tile++)
    mask[tile] = mask[tile % (span / tiles() / 8)];
  MPI_Type_commit(&type);
}

static void open_vector(int block, int stride) {
  begin_tile(8 * stride);
  mark(0, 8 * block);
  MPI_Type_vector(tiles(), block, stride, MPI_DOUBLE, &type);
  commit();
}

static void open_strided(void) { open_vector(1, 2); }
static void open_blocks(void) { open_vector(11, 22); }
static void open_column(void) { open_vector(1, 65); }

static void open_component(void) {
  begin_tile(24);
  mark(0, 4), mark(12, 4);
  MPI_Type_vector(2 * tiles(), 1, 3, MPI_FLOAT, &type);
  commit();
}

static void open_subarray(void) {
  int sizes[] = {tiles(), 6, 8}, part[] = {tiles(), 4, 3}, starts[] = {0, 1, 2};
  begin_tile(6 * 8 * 8);
  for (int row = 1; row <= 4; row++) mark((row * 8 + 2) * 8, 3 * 8);
  MPI_Type_create_subarray(3, sizes, part, starts, MPI_ORDER_C, MPI_DOUBLE, &type);
  commit();
}

/* The library gets one flat list, as from an unstructured mesh. */
static void open_indexed(void) {
  static const int STARTS[] = {0, 2, 7, 9, 16, 19, 25}, LENGTHS[] = {1, 3, 1, 4, 2, 1, 4};
  int runs = LENGTH(STARTS), all = tiles() * runs;
  int *starts = allocate(all * sizeof *starts), *lengths = allocate(all * sizeof *lengths);
  begin_tile(32 * 8);
  for (int i = 0; i < runs; i++) mark(8 * STARTS[i], 8 * LENGTHS[i]);
  for (int i = 0; i < all; i++) starts[i] = i / runs * 32 + STARTS[i % runs], lengths[i] = LENGTHS[i % runs];
  MPI_Type_indexed(all, lengths, starts, MPI_DOUBLE, &type);
  release(starts), release(lengths);
  commit();
}

static void open_struct(void) {
  struct particle {
    double position[3], velocity[3];
    int id, cell;
    double charge;
  };
  MPI_Aint offsets[] = {offsetof(struct particle, position), offsetof(struct particle, id),
                        offsetof(struct particle, charge)};
  begin_tile(sizeof(struct particle));
  mark(offsets[0], 24), mark(offsets[1], 4), mark(offsets[2], 8);
  MPI_Type_create_struct(3, (int[]){3, 1, 1}, offsets, (MPI_Datatype[]){MPI_DOUBLE, MPI_INT, MPI_DOUBLE},
                         &type);
  count = tiles();
  commit();
}

static void close_type(void) { MPI_Type_free(&type); }
static void write_span(void) { fill(out, span, seed(rank, 0)); }
static void send_type(void) { round_trip(partner, count, type); }

static inline void expect_masked(int source) {
  unsigned long wrong = 0, value = seed(source, 0);
  for (long at = 0, words = span / 8; at < words; at += mask_words) {
    long length = words - at < mask_words ? words - at : mask_words;
    for (long i = 0; i < length; i++, value += WORD_STEP) wrong |= ((word *)in)[at + i] ^ (value & mask[i]);
  }
  if (wrong) fail("wrong data arrived, or a hole was written");
}

static void check_span(void) { expect_masked(partner); }
static void check_own_span(void) { expect_masked(rank); }

static char *packed;

static void open_pack(void) { open_subarray(), packed = allocate(bytes); }
static void close_pack(void) { close_type(), release(packed); }

static void pack(void) {
  MPI_Pack(out, count, type, packed, bytes, &(int){0}, WORLD);
  MPI_Unpack(packed, bytes, &(int){0}, in, count, type, WORLD);
}

/* `data` bytes of each tile move, and a tile is at most `spread` times as long. */
#define ROUND_TRIP(name, what, data, spread, most)                                                           \
  {#name,      what ", round trip", write_span,      send_type,        check_span,     open_##name,          \
   close_type, .step = data,        .largest = most, .copies = spread, .crossings = 2, .traits = PAIRED}

const struct benchmark types[] = {
    ROUND_TRIP(strided, "Every second double", 8, 2, 32 << 20),
    ROUND_TRIP(blocks, "Every second block of 88 bytes", 88, 2, 32 << 20),
    ROUND_TRIP(component, "Every third float", 8, 3, 8 << 20),
    ROUND_TRIP(column, "Every 65th double", 8, 65, 512 << 10),
    ROUND_TRIP(subarray, "A subarray with rows of 3 doubles", 96, 4, 16 << 20),
    ROUND_TRIP(indexed, "Indexed runs of 1 to 4 doubles", 128, 2, 4 << 20),
    ROUND_TRIP(struct, "Three fields of a struct", 36, 2, 16 << 20),
    {"pack", "Pack and Unpack of the subarray", write_span, pack, check_own_span, open_pack, close_pack,
     .step = 96, .largest = 16 << 20, .copies = 4, .traits = HOST_ONLY},
    {0},
};
