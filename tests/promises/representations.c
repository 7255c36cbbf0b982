/* external32 and registered representations, byte for byte. */
#include "../file.h"

#include <stddef.h>
#include <wchar.h>

#define EXTERNAL "external32"

static void check_bytes(const void *value, MPI_Datatype type, const char *wanted, int length) {
  char packed[64], again[64];
  _Alignas(16) char back[64] = {0};
  MPI_Aint size, end = 0, read = 0, rewritten = 0;
  MPI_Pack_external_size(EXTERNAL, 1, type, &size);
  MPI_Pack_external(EXTERNAL, value, 1, type, packed, size, &end);
  CHECK(size == length && end == length);
  CHECK_EACH(packed, length, wanted[i]);
  MPI_Unpack_external(EXTERNAL, packed, size, &read, back, 1, type);
  MPI_Pack_external(EXTERNAL, back, 1, type, again, size, &rewritten);
  CHECK(read == length && !memcmp(packed, again, length));
}

#define BYTES(c_type, value, type, bytes) check_bytes(&(c_type){value}, type, bytes, sizeof bytes - 1)

TEST(elements) {
  BYTES(short, -2, MPI_SHORT, "\xff\xfe");
  BYTES(long, -2, MPI_LONG, "\xff\xff\xff\xfe");
  BYTES(unsigned long, 0xfffffffe, MPI_UNSIGNED_LONG, "\xff\xff\xff\xfe");
  BYTES(long long, 258, MPI_LONG_LONG, "\0\0\0\0\0\0\1\2");
  BYTES(wchar_t, 0x20ac, MPI_WCHAR, "\x20\xac");
  BYTES(double, 1.5, MPI_DOUBLE, "\x3f\xf8\0\0\0\0\0\0");
  BYTES(long double, -1.5, MPI_LONG_DOUBLE, "\xbf\xff\x80\0\0\0\0\0\0\0\0\0\0\0\0\0");
  check_bytes((float[]){1, -2}, MPI_C_FLOAT_COMPLEX, "\x3f\x80\0\0\xc0\0\0\0", 8);
  struct {
    long value;
    int index;
  } pair = {1, 2};
  check_bytes(&pair, MPI_LONG_INT, "\0\0\0\1\0\0\0\2", 8);
}

TEST(a_value_that_does_not_fit_is_an_error) {
  MPI_File file = scratch(NULL);
  long value = rank == 0 ? 1L << 31 : 1;
  view_blocks(file, MPI_LONG, rank, 1, ranks, EXTERNAL);
  CHECK_CLASS(MPI_File_write_all(file, &value, 1, MPI_LONG, MPI_STATUS_IGNORE),
              rank == 0 ? MPI_ERR_CONVERSION : MPI_SUCCESS);
  OK(MPI_File_close(&file));
}

/* More than is converted at once, with a record across the seam. */
TEST(records_in_a_file) {
  struct record {
    char tag;
    long numbers[2];
    short small;
  };
  int count = rank == 0 ? 400000 : 1000;
  struct record *data = calloc(count, sizeof *data), *back = calloc(count + 1, sizeof *back);
  for (int i = 0; i < count; i++)
    data[i].tag = rank, data[i].numbers[0] = -i, data[i].numbers[1] = 7, data[i].small = i % 30000;
  MPI_Datatype record, types[] = {MPI_CHAR, MPI_LONG, MPI_SHORT};
  MPI_Aint offsets[] = {0, offsetof(struct record, numbers), offsetof(struct record, small)};
  MPI_Type_create_struct(3, (int[]){1, 2, 1}, offsets, types, &record);

  MPI_File file = scratch(NULL);
  MPI_Status status;
  view_blocks(file, MPI_BYTE, 11 * rank, 11, 11 * ranks, EXTERNAL);
  OK(MPI_File_write_all(file, data, count, committed(&record), &status));
  CHECK_EQ(count_of(&status, record), count);
  char start[22 * ranks];
  peek(start, sizeof start);
  CHECK(start[11 * rank] == rank &&
        !memcmp(start + 11 * (ranks + rank) + 1, "\xff\xff\xff\xff\0\0\0\7\0\1", 10));
  OK(MPI_File_read_at_all(file, 0, back, count + (rank == 0), record, &status));
  CHECK_EQ(count_of(&status, record), count);
  CHECK(!memcmp(data, back, count * sizeof *data));
  free(data), free(back), MPI_Type_free(&record);
  OK(MPI_File_close(&file));
}

TEST(extents_scale_unless_they_were_given_in_bytes) {
  MPI_Datatype types[6];
  MPI_Aint extent, wanted[] = {4 * 7, 100 + 4, 4 * 6, 4 * 20, 4 * 20, 4 * 12};
  MPI_Type_vector(2, 2, 5, MPI_LONG, &types[0]);
  MPI_Type_create_hvector(2, 1, 100, MPI_LONG, &types[1]);
  MPI_Type_indexed(2, (int[]){1, 2}, (int[]){0, 4}, MPI_LONG, &types[2]);
  MPI_Type_create_subarray(2, (int[]){4, 5}, (int[]){2, 2}, (int[]){1, 1}, MPI_ORDER_C, MPI_LONG, &types[3]);
  MPI_Type_create_subarray_c(2, (MPI_Count[]){4, 5}, (MPI_Count[]){2, 2}, (MPI_Count[]){1, 1}, MPI_ORDER_C,
                             MPI_LONG, &types[4]);
  MPI_Type_create_darray(2, 1, 1, (int[]){12}, (int[]){MPI_DISTRIBUTE_CYCLIC},
                         (int[]){MPI_DISTRIBUTE_DFLT_DARG}, (int[]){2}, MPI_ORDER_C, MPI_LONG, &types[5]);
  MPI_File file = scratch(NULL);
  OK(MPI_File_set_view(file, 0, MPI_LONG, MPI_LONG, EXTERNAL, MPI_INFO_NULL));
  for (int i = 0; i < LENGTH(types); i++) {
    OK(MPI_File_get_type_extent(file, types[i], &extent));
    CHECK_EQ(extent, wanted[i]);
    MPI_Type_free(&types[i]);
  }
  OK(MPI_File_close(&file));
}

/* A representation that keeps each int as a double. */
static int widen(void *user, MPI_Datatype type, int count, void *file, MPI_Offset first, void *state) {
  for (int i = 0; i < count; i++) ((double *)file)[i] = ((int *)user)[first + i];
  return MPI_SUCCESS;
}

static int narrow(void *user, MPI_Datatype type, int count, void *file, MPI_Offset first, void *state) {
  for (int i = 0; i < count; i++) ((int *)user)[first + i] = ((double *)file)[i];
  return MPI_SUCCESS;
}

static int wide_extent(MPI_Datatype type, MPI_Aint *extent, void *state) {
  *extent = sizeof(double);
  return type == MPI_INT ? MPI_SUCCESS : MPI_ERR_TYPE;
}

TEST(a_registered_representation) {
  OK(MPI_Register_datarep("wide", narrow, widen, wide_extent, NULL));
  CHECK_CLASS(MPI_Register_datarep("wide", narrow, widen, wide_extent, NULL), MPI_ERR_DUP_DATAREP);
  MPI_File file = scratch(NULL);
  MPI_Request request;
  int count = rank == 0 ? 600000 : 10, *data = filled(count, rank), *back = blank(count);
  double start[2 * ranks];
  CHECK_CLASS(MPI_File_set_view(file, 0, MPI_INT, MPI_INT, "tall", MPI_INFO_NULL),
              MPI_ERR_UNSUPPORTED_DATAREP);
  view_blocks(file, MPI_INT, rank, 1, ranks, "wide");
  OK(MPI_File_write_all(file, data, count, MPI_INT, MPI_STATUS_IGNORE));
  peek(start, sizeof start);
  CHECK_EACH(start, 2 * ranks, pattern(i % ranks, i / ranks));
  OK(MPI_File_iread_at_all(file, 0, back, count, MPI_INT, &request));
  OK(MPI_Wait(&request, MPI_STATUS_IGNORE));
  CONSUME(back, count, rank);
  CHECK_CLASS(MPI_File_write(file, start, 1, MPI_DOUBLE, MPI_STATUS_IGNORE), MPI_ERR_CONVERSION);
  free(data);
  OK(MPI_File_close(&file));
}
