/* Files: modes, views, pointers, and every form of reading and writing. */
#include "../file.h"

static MPI_Offset position(MPI_File file) {
  MPI_Offset offset;
  OK(MPI_File_get_position(file, &offset));
  return offset;
}

static MPI_Offset shared_position(MPI_File file) {
  MPI_Offset offset;
  barrier();
  OK(MPI_File_get_position_shared(file, &offset));
  barrier();
  return offset;
}

TEST(modes) {
  MPI_File file;
  int mode = MPI_MODE_WRONLY | MPI_MODE_CREATE | MPI_MODE_EXCL, got;
  fresh_path();
  CHECK_CLASS(MPI_File_open(WORLD, path, MPI_MODE_RDONLY, MPI_INFO_NULL, &file), MPI_ERR_NO_SUCH_FILE);
  CHECK_CLASS(MPI_File_open(WORLD, path, mode | MPI_MODE_RDONLY, MPI_INFO_NULL, &file), MPI_ERR_AMODE);
  OK(MPI_File_open(WORLD, path, mode, MPI_INFO_NULL, &file));
  OK(MPI_File_get_amode(file, &got));
  CHECK_EQ(got, mode);
  CHECK(MPI_File_f2c(MPI_File_c2f(file)) == file);
  CHECK_CLASS(MPI_File_read(file, &got, 1, MPI_INT, MPI_STATUS_IGNORE), MPI_ERR_ACCESS);
  OK(MPI_File_write_at(file, 4 * rank, &rank, 1, MPI_INT, MPI_STATUS_IGNORE));
  OK(MPI_File_close(&file));
  CHECK(file == MPI_FILE_NULL && MPI_File_f2c(MPI_File_c2f(file)) == file);
  CHECK_CLASS(MPI_File_open(WORLD, path, mode, MPI_INFO_NULL, &file), MPI_ERR_FILE_EXISTS);

  OK(MPI_File_open(WORLD, path, MPI_MODE_RDONLY | MPI_MODE_APPEND, MPI_INFO_NULL, &file));
  CHECK_EQ(position(file), 4 * ranks);
  CHECK_EQ(shared_position(file), 4 * ranks);
  CHECK_CLASS(MPI_File_write(file, &got, 1, MPI_INT, MPI_STATUS_IGNORE), MPI_ERR_READ_ONLY);
  OK(MPI_File_close(&file));
  if (rank == 0) {
    OK(MPI_File_delete(path, MPI_INFO_NULL));
    CHECK_CLASS(MPI_File_delete(path, MPI_INFO_NULL), MPI_ERR_NO_SUCH_FILE);
  }
}

TEST(sizes) {
  MPI_File file = scratch(NULL);
  const int calls[][3] = {{0, 100, 100}, {1, 10, 100}, {1, 5000, 5000}, {0, 7, 7}};
  for (int i = 0; i < LENGTH(calls); i++) {
    OK((calls[i][0] ? MPI_File_preallocate : MPI_File_set_size)(file, calls[i][1]));
    CHECK_EQ(size_of_file(file), calls[i][2]);
    barrier();
  }
  OK(MPI_File_sync(file));
  OK(MPI_File_close(&file));
  barrier();
  CHECK(access(path, F_OK) != 0);
}

TEST(seeking_counts_etypes_of_the_view) {
  MPI_File file = scratch(NULL);
  MPI_Offset offset;
  MPI_Datatype etype, filetype;
  char datarep[MPI_MAX_DATAREP_STRING];
  int size;
  OK(MPI_File_set_size(file, 4 * 17));
  view_blocks(file, MPI_INT, 1, 2, 5, "native");
  OK(MPI_File_seek(file, -1, MPI_SEEK_END));
  CHECK_EQ(position(file), 6);
  OK(MPI_File_seek(file, -3, MPI_SEEK_CUR));
  OK(MPI_File_get_byte_offset(file, position(file), &offset));
  CHECK_EQ(offset, 4 * 7);
  CHECK_CLASS(MPI_File_seek(file, -4, MPI_SEEK_CUR), MPI_ERR_ARG);
  OK(MPI_File_seek_shared(file, 2, MPI_SEEK_END));
  CHECK_EQ(shared_position(file), 9);

  OK(MPI_File_get_view(file, &offset, &etype, &filetype, datarep));
  MPI_Type_size(filetype, &size);
  CHECK(offset == 0 && etype == MPI_INT && size == 8 && !strcmp(datarep, "native"));
  MPI_Type_free(&filetype);
  OK(MPI_File_close(&file));
}

enum { ALONE, ALL, NONBLOCKING, NONBLOCKING_ALL, SPLIT, FORMS };

/* Reads or writes at the start of the view, and returns how many ints that moved. */
#define TRANSFER(verb)                                                                                       \
  static int verb##_as(int form, MPI_File file, int *data, int count, MPI_Datatype type) {                   \
    MPI_Status status;                                                                                       \
    MPI_Request request;                                                                                     \
    OK(MPI_File_seek(file, 0, MPI_SEEK_SET));                                                                \
    if (form == ALONE) OK(MPI_File_##verb(file, data, count, type, &status));                                \
    if (form == ALL) OK(MPI_File_##verb##_at_all(file, 0, data, count, type, &status));                      \
    if (form == NONBLOCKING) OK(MPI_File_i##verb##_at(file, 0, data, count, type, &request));                \
    if (form == NONBLOCKING_ALL) OK(MPI_File_i##verb##_all(file, data, count, type, &request));              \
    if (form == NONBLOCKING || form == NONBLOCKING_ALL) OK(MPI_Wait(&request, &status));                     \
    if (form == SPLIT) OK(MPI_File_##verb##_all_begin(file, data, count, type));                             \
    if (form == SPLIT) OK(MPI_File_##verb##_all_end(file, data, &status));                                   \
    return count_of(&status, MPI_INT);                                                                       \
  }
TRANSFER(read)
TRANSFER(write)

/* Ranks interleave blocks, with or without a hole after each round, and have unequal amounts. */
TEST(random_views_leave_their_holes_alone) {
  static const char *const HINTS[][9] = {
      {NULL},
      {"cb_buffer_size", "4099", NULL},
      {"cb_nodes", "1", "cb_buffer_size", "20000", NULL},
      {"striping_unit", "8192", "striping_factor", "2", "cb_buffer_size", "3000", NULL},
  };
  uint64_t seed = 1;
  for (int round = 0; round < FORMS * LENGTH(HINTS); round++) {
    int block = 1 + random_below(&seed, round % 3 ? 3 : 700), hole = random_below(&seed, 2) * block;
    int period = ranks * block + hole, most = random_below(&seed, hole && block < 4 ? 3000 : 30000) + ranks;
    int spread = 1 + random_below(&seed, 2), count = most - rank * most / ranks, form = round % FORMS;
    long length = (most / block + 1L) * period;
    MPI_File file = scratch(HINTS[round / FORMS]);
    int *whole = filled(length, 99), *data = filled(spread * count, rank), *back = blank(spread * count);
    if (rank == 0) OK(MPI_File_write(file, whole, length, MPI_INT, MPI_STATUS_IGNORE));
    barrier();

    MPI_Datatype spaced;
    MPI_Type_create_resized(MPI_INT, 0, spread * sizeof(int), &spaced);
    view_blocks(file, MPI_INT, rank * block, block, period, "native");
    CHECK_EQ(write_as(form, file, data, count, committed(&spaced)), count);
    CHECK_EQ(peek(whole, (length + 1) * sizeof(int)), length * sizeof(int));
    for (long at = 0; at < length; at++) {
      long owner = at % period / block, index = at / period * block + at % block;
      int is_written = owner < ranks && index < most - owner * most / ranks;
      CHECK_EQ(whole[at], is_written ? pattern(owner, spread * index) : pattern(99, at));
    }
    CHECK_EQ(read_as(form, file, back, count, spaced), count);
    CHECK_EACH(back, spread * count, i % spread ? BLANK : data[i]);
    MPI_Type_free(&spaced);
    free(whole), free(data), free(back);
    OK(MPI_File_close(&file));
  }
}

TEST(reading_stops_at_the_end) {
  MPI_File file = scratch(NULL);
  int length = 3 * 50 * ranks + 2, *whole = filled(length, 5);
  if (rank == 0) OK(MPI_File_write(file, whole, length, MPI_INT, MPI_STATUS_IGNORE));
  barrier();
  view_blocks(file, MPI_INT, 3 * rank, 3, 3 * ranks, "native");
  for (int form = 0; form < FORMS; form++) {
    int *back = blank(999), present = rank == 0 ? 152 : 150;
    CHECK_EQ(read_as(form, file, back, 999, MPI_INT), present);
    CHECK_EACH(back, 999, i < present ? whole[i / 3 * 3 * ranks + 3 * rank + i % 3] : BLANK);
    free(back);
  }
  free(whole);
  OK(MPI_File_close(&file));
}

TEST(the_shared_pointer_gives_each_access_its_own_place) {
  enum { EACH = 100 };
  MPI_File file = scratch(NULL);
  MPI_Request request;
  int ordered = ranks * (ranks + 1) / 2, length = ordered + EACH * ranks, *mine = filled(rank + 1, rank);
  int *whole = blank(length), *seen = blank(length), *back = blank(rank + 1);
  OK(MPI_File_set_view(file, 0, MPI_INT, MPI_INT, "native", MPI_INFO_NULL));
  OK(MPI_File_write_ordered(file, mine, rank + 1, MPI_INT, MPI_STATUS_IGNORE));
  for (int value = EACH * rank; value < EACH * (rank + 1); value++) {
    if (value % 2) OK(MPI_File_write_shared(file, &value, 1, MPI_INT, MPI_STATUS_IGNORE));
    else
      OK(MPI_File_iwrite_shared(file, &value, 1, MPI_INT, &request) || MPI_Wait(&request, MPI_STATUS_IGNORE));
  }
  CHECK_EQ(shared_position(file), length);
  CHECK_EQ(position(file), 0);
  CHECK_EQ(peek(whole, length * sizeof(int)), length * sizeof(int));
  CHECK_EACH(whole + rank * (rank + 1) / 2, rank + 1, mine[i]);
  for (int at = ordered; at < length; at++) seen[whole[at]]++;
  CHECK_EACH(seen, EACH * ranks, BLANK + 1);

  OK(MPI_File_seek_shared(file, 0, MPI_SEEK_SET));
  OK(MPI_File_read_ordered_begin(file, back, rank + 1, MPI_INT));
  OK(MPI_File_read_ordered_end(file, back, MPI_STATUS_IGNORE));
  CONSUME(back, rank + 1, rank);
  free(mine), free(whole), free(seen);
  OK(MPI_File_close(&file));
}

TEST(atomic_accesses_never_mix) {
  enum { RUNS = 200 };
  MPI_File file = scratch(NULL);
  int data[RUNS], flag;
  view_blocks(file, MPI_INT, 0, 1, 2, "native");
  OK(MPI_File_set_atomicity(file, 1));
  OK(MPI_File_get_atomicity(file, &flag));
  CHECK(flag);
  for (int round = 0; round < 20; round++) {
    for (int i = 0; i < RUNS; i++) data[i] = round * ranks + rank;
    write_as(round % 2 ? ALL : ALONE, file, data, RUNS, MPI_INT);
    CHECK_EQ(read_as(ALONE, file, data, RUNS, MPI_INT), RUNS);
    CHECK_EACH(data, RUNS, data[0]);
  }
  OK(MPI_File_close(&file));
}

TEST(a_nonblocking_collective_waits_for_nobody) {
  MPI_File file = scratch(NULL);
  MPI_Request request;
  int *data = filled(5000, rank), *back = blank(5000);
  view_blocks(file, MPI_INT, rank, 1, ranks, "native");
  if (rank > 0) MPI_Recv(NULL, 0, MPI_INT, previous, 0, WORLD, MPI_STATUS_IGNORE);
  OK(MPI_File_iwrite_all(file, data, 5000, MPI_INT, &request));
  if (next > 0) MPI_Ssend(NULL, 0, MPI_INT, next, 0, WORLD);
  OK(MPI_Wait(&request, MPI_STATUS_IGNORE));
  CHECK_EQ(position(file), 5000);
  CHECK_EQ(read_as(ALL, file, back, 5000, MPI_INT), 5000);
  CONSUME(back, 5000, rank);
  free(data);
  OK(MPI_File_close(&file));
}

static MPI_File handled;
static int handled_class;

static void note(MPI_File *file, int *code, ...) { handled = *file, handled_class = class_of(*code); }

TEST(files_inherit_the_handler_of_the_null_file) {
  MPI_Errhandler handler;
  MPI_File file;
  OK(MPI_File_create_errhandler(note, &handler));
  OK(MPI_File_set_errhandler(MPI_FILE_NULL, handler));
  MPI_Errhandler_free(&handler);
  fresh_path();
  MPI_File_open(WORLD, path, MPI_MODE_RDONLY, MPI_INFO_NULL, &file);
  CHECK(handled == MPI_FILE_NULL && handled_class == MPI_ERR_NO_SUCH_FILE);

  file = scratch(NULL);
  OK(MPI_File_set_errhandler(MPI_FILE_NULL, MPI_ERRORS_RETURN));
  MPI_File_write(file, &rank, -1, MPI_INT, MPI_STATUS_IGNORE);
  CHECK(handled == file && handled_class == MPI_ERR_COUNT);
  OK(MPI_File_call_errhandler(file, MPI_ERR_QUOTA));
  CHECK_EQ(handled_class, MPI_ERR_QUOTA);
  OK(MPI_File_close(&file));
}
