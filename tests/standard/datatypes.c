/* Derived datatypes: their bounds, their contents, and what they send and pack. */
#include "../check.h"

#include <stddef.h>

#define CHECK_BOUNDS(type, size, lower_bound, extent, true_lower_bound, true_extent)                         \
  do {                                                                                                       \
    MPI_Count got[5], wanted[] = {size, lower_bound, extent, true_lower_bound, true_extent};                 \
    MPI_Type_size_x(type, &got[0]);                                                                          \
    MPI_Type_get_extent_x(type, &got[1], &got[2]);                                                           \
    MPI_Type_get_true_extent_x(type, &got[3], &got[4]);                                                      \
    CHECK_EACH(got, 5, wanted[i]);                                                                           \
  } while (0)

/* Checks that `items` of a type stand for the ints at `indices`: in sends, receives and both ways of
 * packing. It frees the type. */
static void check_selects(MPI_Datatype type, int items, int count, const int *indices) {
  int margin = 64, span = 0, bytes, position = 0;
  for (int i = 0; i < count; i++) span = indices[i] > span ? indices[i] : span;
  span += 2 * margin;
  int *source = filled(span, 1), *wanted = blank(span), *dense = blank(count);
  for (int i = 0; i < count; i++) wanted[margin + indices[i]] = source[margin + indices[i]];
  MPI_Type_commit(&type);

  MPI_Sendrecv(source + margin, items, type, next, 0, dense, count, MPI_INT, previous, 0, WORLD,
               MPI_STATUS_IGNORE);
  CHECK_EACH(dense, count + 1, i < count ? source[margin + indices[i]] : BLANK);

  MPI_Pack_size(items, type, WORLD, &bytes);
  char *packed = malloc(bytes + 1);
  MPI_Pack(source + margin, items, type, packed, bytes, &position, WORLD);
  for (int way = 0; way < 4; way++) {
    int *target = blank(span), unpacked = 0;
    const void *from[] = {dense, source + margin, packed};
    int counts[] = {count, items, position};
    MPI_Datatype types[] = {MPI_INT, type, MPI_PACKED};
    if (way == 3) MPI_Unpack(packed, position, &unpacked, target + margin, items, type, WORLD);
    else
      MPI_Sendrecv(from[way], counts[way], types[way], next, 0, target + margin, items, type, previous, 0,
                   WORLD, MPI_STATUS_IGNORE);
    CHECK(way < 3 || unpacked == position);
    CHECK_EACH(target, span, wanted[i]);
    free(target);
  }
  MPI_Type_free(&type);
  CHECK(type == MPI_DATATYPE_NULL);
  free(source), free(wanted), free(dense), free(packed);
}

#define CHECK_SELECTS(type, items, ...)                                                                      \
  check_selects(type, items, LENGTH(((int[]){__VA_ARGS__})), (int[]){__VA_ARGS__})

TEST(each_constructor_selects_its_elements) {
  MPI_Datatype type, inner;
  MPI_Type_contiguous(3, MPI_INT, &type);
  CHECK_SELECTS(type, 2, 0, 1, 2, 3, 4, 5);
  MPI_Type_vector(2, 2, 3, MPI_INT, &type);
  CHECK_SELECTS(type, 2, 0, 1, 3, 4, 5, 6, 8, 9);
  MPI_Type_create_hvector(3, 1, -8, MPI_INT, &type);
  CHECK_SELECTS(type, 2, 0, -2, -4, 5, 3, 1);
  MPI_Type_indexed(3, (int[]){2, 0, 1}, (int[]){4, 50, 1}, MPI_INT, &type);
  CHECK_SELECTS(type, 2, 4, 5, 1, 9, 10, 6);
  MPI_Type_create_hindexed(2, (int[]){1, 2}, (MPI_Aint[]){-4, 8}, MPI_INT, &type);
  CHECK_SELECTS(type, 1, -1, 2, 3);
  MPI_Type_create_indexed_block(3, 2, (int[]){7, 0, 3}, MPI_INT, &type);
  CHECK_SELECTS(type, 1, 7, 8, 0, 1, 3, 4);
  MPI_Type_create_hindexed_block(2, 1, (MPI_Aint[]){12, 4}, MPI_INT, &inner);
  MPI_Type_dup(inner, &type);
  CHECK_SELECTS(type, 2, 3, 1, 6, 4);
  MPI_Type_create_struct(2, (int[]){2, 1}, (MPI_Aint[]){0, 40}, (MPI_Datatype[]){inner, MPI_INT}, &type);
  MPI_Type_free(&inner);
  CHECK_SELECTS(type, 1, 3, 1, 6, 4, 10);
  MPI_Type_vector(3, 1, 3, MPI_INT, &inner);
  MPI_Type_create_resized(inner, 0, 4, &type);
  MPI_Type_free(&inner);
  CHECK_SELECTS(type, 3, 0, 3, 6, 1, 4, 7, 2, 5, 8);
}

TEST(arrays_are_cut_in_both_orders) {
  MPI_Datatype type;
  int sizes[] = {4, 5}, lengths[] = {2, 2}, starts[] = {1, 2};
  int ways[] = {MPI_DISTRIBUTE_BLOCK, MPI_DISTRIBUTE_CYCLIC}, blocks[] = {MPI_DISTRIBUTE_DFLT_DARG, 2};
  MPI_Type_create_subarray(2, sizes, lengths, starts, MPI_ORDER_C, MPI_INT, &type);
  CHECK_SELECTS(type, 2, 7, 8, 12, 13, 27, 28, 32, 33);
  MPI_Type_create_subarray(2, sizes, lengths, starts, MPI_ORDER_FORTRAN, MPI_INT, &type);
  CHECK_SELECTS(type, 1, 9, 10, 13, 14);
  MPI_Type_create_darray(4, 2, 2, sizes, ways, blocks, (int[]){2, 2}, MPI_ORDER_C, MPI_INT, &type);
  CHECK_BOUNDS(type, 24, 0, 80, 40, 40);
  CHECK_SELECTS(type, 1, 10, 11, 14, 15, 16, 19);
  MPI_Type_create_darray(4, 1, 2, sizes, ways, blocks, (int[]){2, 2}, MPI_ORDER_FORTRAN, MPI_INT, &type);
  CHECK_SELECTS(type, 1, 8, 9, 12, 13);
}

TEST(large_vectors_cross_fragments) {
  for (int block = 1; block < 20000; block = 5 * block + 2) {
    int blocks = 150001 / block, *indices = blank(blocks * block);
    MPI_Datatype type;
    for (int i = 0; i < blocks * block; i++) indices[i] = i / block * (block + 3) + i % block;
    MPI_Type_vector(blocks, block, block + 3, MPI_INT, &type);
    check_selects(type, 1, blocks * block, indices);
    free(indices);
  }
}

TEST(bounds_follow_the_standard) {
  MPI_Datatype type, wide;
  CHECK_BOUNDS(MPI_DOUBLE_INT, 12, 0, 16, 0, 12);
  CHECK_BOUNDS(MPI_SHORT_INT, 6, 0, 8, 0, 8);
  MPI_Type_create_struct(2, (int[]){1, 1}, (MPI_Aint[]){0, 8}, (MPI_Datatype[]){MPI_DOUBLE, MPI_CHAR}, &type);
  CHECK_BOUNDS(type, 9, 0, 16, 0, 9);
  MPI_Type_free(&type);
  MPI_Type_create_resized(MPI_INT, -3, 9, &wide);
  MPI_Type_contiguous(2, wide, &type);
  CHECK_BOUNDS(type, 8, -3, 18, 0, 13);
  MPI_Type_free(&type), MPI_Type_free(&wide);
  MPI_Type_vector(3, 2, -4, MPI_DOUBLE, &type);
  CHECK_BOUNDS(type, 48, -64, 80, -64, 80);
  MPI_Type_free(&type);
  MPI_Type_vector(0, 2, 4, MPI_DOUBLE, &type);
  CHECK_BOUNDS(type, 0, 0, 0, 0, 0);
  MPI_Type_free(&type);
}

TEST(predefined_types_have_the_sizes_of_c) {
#define SIZED(type, c)                                                                                       \
  {                                                                                                          \
    type, #type, sizeof(c)                                                                                   \
  }
  struct {
    MPI_Datatype type;
    const char *name;
    int size;
  } all[] = {SIZED(MPI_CHAR, char),
             SIZED(MPI_SIGNED_CHAR, char),
             SIZED(MPI_WCHAR, wchar_t),
             SIZED(MPI_SHORT, short),
             SIZED(MPI_UNSIGNED, int),
             SIZED(MPI_LONG, long),
             SIZED(MPI_UNSIGNED_LONG_LONG, long long),
             SIZED(MPI_FLOAT, float),
             SIZED(MPI_LONG_DOUBLE, long double),
             SIZED(MPI_C_BOOL, _Bool),
             SIZED(MPI_INT16_T, int16_t),
             SIZED(MPI_UINT64_T, uint64_t),
             SIZED(MPI_AINT, MPI_Aint),
             SIZED(MPI_COUNT, MPI_Count),
             SIZED(MPI_OFFSET, MPI_Offset),
             SIZED(MPI_C_DOUBLE_COMPLEX, double _Complex),
             SIZED(MPI_INTEGER, MPI_Fint),
             SIZED(MPI_DOUBLE_PRECISION, double),
             SIZED(MPI_2INT, int[2])};
  for (int i = 0, size, length; i < LENGTH(all); i++) {
    char name[MPI_MAX_OBJECT_NAME];
    MPI_Type_size(all[i].type, &size);
    MPI_Type_get_name(all[i].type, name, &length);
    if (size != all[i].size || strcmp(name, all[i].name))
      FAIL("%s is %s of %d bytes", all[i].name, name, size);
  }
}

struct particle {
  char kind;
  double position[3];
  short charge;
};

static MPI_Datatype particle_type(void) {
  MPI_Datatype type;
  MPI_Aint offsets[] = {0, offsetof(struct particle, position), offsetof(struct particle, charge)};
  MPI_Type_create_struct(3, (int[]){1, 3, 1}, offsets, (MPI_Datatype[]){MPI_CHAR, MPI_DOUBLE, MPI_SHORT},
                         &type);
  return committed(&type);
}

TEST(structures_arrive_and_their_padding_is_left_alone) {
  enum { COUNT = 5003 };
  static struct particle out[COUNT], in[COUNT], wanted[COUNT];
  MPI_Datatype type = particle_type();
  MPI_Request request;
  memset(in, 7, sizeof in), memset(wanted, 7, sizeof wanted);
  for (int i = 0; i < COUNT; i++) {
    out[i].kind = wanted[i].kind = i % 100, out[i].charge = wanted[i].charge = -i;
    for (int axis = 0; axis < 3; axis++) out[i].position[axis] = wanted[i].position[axis] = i + axis / 4.0;
  }
  MPI_Irecv(in, COUNT, type, previous, 0, WORLD, &request);
  MPI_Type_free(&type);
  MPI_Send(out, COUNT, type = particle_type(), next, 0, WORLD);
  MPI_Wait(&request, MPI_STATUS_IGNORE);
  CHECK(!memcmp(in, wanted, sizeof in));
  MPI_Type_free(&type);
}

TEST(a_short_message_fills_part_of_an_item) {
  int *out = filled(5, 0), *in = blank(10), elements;
  MPI_Datatype type;
  MPI_Status status;
  MPI_Type_vector(3, 1, 2, MPI_INT, &type);
  MPI_Sendrecv(out, 5, MPI_INT, next, 0, in, 2, committed(&type), previous, 0, WORLD, &status);
  MPI_Get_elements(&status, type, &elements);
  CHECK(elements == 5 && count_of(&status, type) == MPI_UNDEFINED);
  CHECK(in[7] == out[4] && in[8] == BLANK && in[9] == BLANK);
  MPI_Type_free(&type);
  free(out), free(in);
}

TEST(addresses_count_from_the_bottom) {
  static double weight;
  int *number = blank(1);
  MPI_Aint addresses[2];
  MPI_Datatype type;
  weight = rank + 0.5, *number = rank;
  MPI_Get_address(&weight, &addresses[0]);
  MPI_Get_address(number, &addresses[1]);
  MPI_Type_create_struct(2, (int[]){1, 1}, addresses, (MPI_Datatype[]){MPI_DOUBLE, MPI_INT}, &type);
  MPI_Sendrecv_replace(MPI_BOTTOM, 1, committed(&type), next, 0, previous, 0, WORLD, MPI_STATUS_IGNORE);
  CHECK(weight == previous + 0.5 && *number == previous);
  MPI_Bcast(MPI_BOTTOM, 1, type, 0, WORLD);
  CHECK(weight == ranks - 0.5 && *number == ranks - 1);
  MPI_Type_free(&type);
  free(number);
}

TEST(a_type_tells_how_it_was_made) {
  int counts[4], ints[4];
  MPI_Aint addresses[3];
  MPI_Datatype inner = particle_type(), type, parts[3];
  MPI_Type_create_hvector(4, 2, 96, inner, &type);
  MPI_Type_free(&inner);
  MPI_Type_get_envelope(type, &counts[0], &counts[1], &counts[2], &counts[3]);
  CHECK_EACH(counts, 4, ((int[]){2, 1, 1, MPI_COMBINER_HVECTOR})[i]);
  MPI_Type_get_contents(type, 2, 1, 1, ints, addresses, &inner);
  CHECK(ints[0] == 4 && ints[1] == 2 && addresses[0] == 96);
  MPI_Type_get_contents(inner, 4, 3, 3, ints, addresses, parts);
  CHECK(ints[0] == 3 && ints[2] == 3 && addresses[2] == offsetof(struct particle, charge) &&
        parts[2] == MPI_SHORT);
  MPI_Type_get_envelope(MPI_INT, &counts[0], &counts[1], &counts[2], &counts[3]);
  CHECK_EQ(counts[3], MPI_COMBINER_NAMED);
  MPI_Type_free(&inner), MPI_Type_free(&type);
}
