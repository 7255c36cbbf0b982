/* Files: no write is lost in silence, no hole is touched, and memory stays bounded. */
#include "../file.h"

#include <signal.h>
#include <sys/resource.h>

static const char *const ONE_AGGREGATOR[] = {"cb_nodes", "1", "collective_buffering", "true", NULL};

TEST(a_full_device_fails_every_form_of_write) {
  MPI_File file;
  MPI_Request request;
  int count = 50000, *data = filled(count, rank);
  OK(MPI_File_open(WORLD, "/dev/full", MPI_MODE_WRONLY, MPI_INFO_NULL, &file));
  view_blocks(file, MPI_INT, rank, 1, ranks, "native");
  CHECK_CLASS(MPI_File_write(file, data, count, MPI_INT, MPI_STATUS_IGNORE), MPI_ERR_NO_SPACE);
  CHECK_CLASS(MPI_File_write_all(file, data, count, MPI_INT, MPI_STATUS_IGNORE), MPI_ERR_NO_SPACE);
  CHECK_CLASS(MPI_File_write_ordered(file, data, 1, MPI_INT, MPI_STATUS_IGNORE), MPI_ERR_NO_SPACE);
  OK(MPI_File_iwrite(file, data, count, MPI_INT, &request));
  CHECK_CLASS(MPI_Wait(&request, MPI_STATUS_IGNORE), MPI_ERR_NO_SPACE);
  OK(MPI_File_iwrite_all(file, data, count, MPI_INT, &request));
  CHECK_CLASS(MPI_Wait(&request, MPI_STATUS_IGNORE), MPI_ERR_NO_SPACE);
  OK(MPI_File_write_all_begin(file, data, count, MPI_INT));
  CHECK_CLASS(MPI_File_write_all_end(file, data, MPI_STATUS_IGNORE), MPI_ERR_NO_SPACE);
  free(data);
  OK(MPI_File_close(&file));
}

/* Rank 0 does the writing, and the limit cuts off only the last rank's final int. */
TEST(a_short_write_fails_on_the_rank_whose_data_was_lost) {
  MPI_File file = scratch(ONE_AGGREGATOR);
  int count = 300000, *data = filled(count, rank), *back = blank(count), is_last = rank == ranks - 1;
  view_blocks(file, MPI_INT, rank, 1, ranks, "native");
  struct rlimit before;
  getrlimit(RLIMIT_FSIZE, &before);
  signal(SIGXFSZ, SIG_IGN);
  if (rank == 0) setrlimit(RLIMIT_FSIZE, &(struct rlimit){4L * count * ranks - 2, before.rlim_max});
  CHECK_CLASS(MPI_File_write_all(file, data, count, MPI_INT, MPI_STATUS_IGNORE),
              is_last ? MPI_ERR_IO : MPI_SUCCESS);
  CHECK_CLASS(MPI_File_set_size(file, 1 << 30), MPI_ERR_IO);
  setrlimit(RLIMIT_FSIZE, &before);
  OK(MPI_File_read_at_all(file, 0, back, count - is_last, MPI_INT, MPI_STATUS_IGNORE));
  CHECK_EACH(back, count - is_last, data[i]);
  free(data), free(back);
  OK(MPI_File_close(&file));
}

/* With two ranks the lengths add up to the span, though half of it is holes. */
TEST(ranks_that_write_the_same_bytes_do_not_fill_the_holes) {
  MPI_File file = scratch(NULL);
  int *whole = filled(4000, 1), *data = filled(2000, 2);
  OK(MPI_File_write_all(file, whole, 4000, MPI_INT, MPI_STATUS_IGNORE));
  view_blocks(file, MPI_INT, 0, 1, 2, "native");
  OK(MPI_File_write_all(file, data, 2000, MPI_INT, MPI_STATUS_IGNORE));
  peek(whole, 4000 * sizeof(int));
  CHECK_EACH(whole, 4000, i % 2 ? pattern(1, i) : data[i / 2]);
  free(whole), free(data);
  OK(MPI_File_close(&file));
}

TEST(a_terabyte_of_holes_takes_no_time) {
  MPI_File file = scratch(ONE_AGGREGATOR);
  MPI_Datatype far;
  int *data = filled(16, rank), *back = blank(16);
  MPI_Type_create_hvector(16, 1, 1L << 36, MPI_INT, &far);
  OK(MPI_File_set_view(file, 4 * rank, MPI_INT, committed(&far), "native", MPI_INFO_NULL));
  OK(MPI_File_write_at_all_c(file, 0, data, 16, MPI_INT, MPI_STATUS_IGNORE));
  OK(MPI_File_read_at_all_c(file, 0, back, 16, MPI_INT, MPI_STATUS_IGNORE));
  CONSUME(back, 16, rank);
  CHECK_CLASS(MPI_File_write_at_all(file, 1L << 40, data, 1, MPI_INT, MPI_STATUS_IGNORE), MPI_ERR_ARG);
  free(data), MPI_Type_free(&far);
  OK(MPI_File_close(&file));
}

static long peak_kibibytes(void) {
  struct rusage usage;
  getrusage(RUSAGE_SELF, &usage);
  return usage.ru_maxrss;
}

/* The datatype gives one byte again and again, so the program itself needs no memory. */
TEST(millions_of_runs_need_little_memory) {
  MPI_File file = scratch(NULL);
  MPI_Datatype repeated;
  char byte = 1 + rank, start[ranks];
  MPI_Type_create_hvector(32 << 20, 1, 0, MPI_BYTE, &repeated);
  view_blocks(file, MPI_BYTE, rank, 1, ranks, "native");
  long before = peak_kibibytes();
  OK(MPI_File_write_all(file, &byte, 1, committed(&repeated), MPI_STATUS_IGNORE));
  CHECK(peak_kibibytes() - before < 12 << 10);
  peek(start, ranks);
  CHECK_EACH(start, ranks, 1 + i);
  CHECK_EQ(size_of_file(file), (32L << 20) * ranks);
  MPI_Type_free(&repeated);
  OK(MPI_File_close(&file));
}

TEST(a_collective_call_fails_on_all_ranks_or_none) {
  MPI_File file = scratch(NULL), other;
  MPI_Datatype backwards;
  MPI_Type_vector(2, 1, -1, MPI_INT, &backwards);
  MPI_Datatype filetype = rank == 0 ? committed(&backwards) : MPI_INT;
  CHECK_CLASS(MPI_File_set_view(file, 8, MPI_INT, filetype, "native", MPI_INFO_NULL),
              rank ? MPI_ERR_ARG : MPI_ERR_IO);
  CHECK_CLASS(MPI_File_set_size(file, rank), ranks > 1 ? MPI_ERR_NOT_SAME : MPI_SUCCESS);
  CHECK_CLASS(MPI_File_open(WORLD, next ? path : "/", MPI_MODE_RDONLY, MPI_INFO_NULL, &other),
              MPI_ERR_BAD_FILE);
  CHECK_CLASS(MPI_File_write_all_end(file, NULL, MPI_STATUS_IGNORE), MPI_ERR_IO);
  MPI_Type_free(&backwards);
  other = file;
  if (rank == 0) unlink(path);
  CHECK_CLASS(MPI_File_close(&file), MPI_ERR_NO_SUCH_FILE);
  CHECK_CLASS(MPI_File_sync(other), MPI_ERR_FILE);
}

TEST(hints_are_reported_as_they_are_used) {
  MPI_File file = scratch((const char *[]){"cb_nodes", "999", "striping_unit", "65536", NULL});
  MPI_Info info;
  char value[32];
  int found;
  OK(MPI_File_get_info(file, &info));
  MPI_Info_get(info, "cb_nodes", sizeof value - 1, value, &found);
  CHECK(found && atoi(value) == ranks);
  MPI_Info_get(info, "striping_unit", sizeof value - 1, value, &found);
  CHECK(found && atoi(value) == 65536);
  MPI_Info_free(&info);
  OK(MPI_File_close(&file));
}
