/* The ranks' blocks take turns in a file under TMPDIR, as the columns of a distributed matrix do. A size is
 * one rank's data. The file is rewritten in place and never flushed, so the time is the library's and the
 * page cache's. */
#include <fcntl.h>
#include <unistd.h>

#include "calls.h"

static MPI_File file;
static int descriptor, block;

static void open_file(int block_bytes) {
  char path[4096];
  MPI_Datatype blocks, tile;
  block = block_bytes;
  snprintf(path, sizeof path, "%s/weft-bench-XXXXXX", getenv("TMPDIR") ?: "/tmp");
  if (rank == 0) close(mkstemp(path));
  MPI_Bcast(path, sizeof path, MPI_CHAR, 0, WORLD);
  if (MPI_File_open(WORLD, path, MPI_MODE_RDWR, MPI_INFO_NULL, &file) ||
      (descriptor = open(path, O_RDONLY)) < 0)
    fail("cannot open a file in TMPDIR, which all nodes must share");
  MPI_File_set_errhandler(file, MPI_ERRORS_ARE_FATAL);
  MPI_Type_vector(bytes / block, block / 8, ranks * block / 8, MPI_DOUBLE, &blocks);
  MPI_Type_create_resized(blocks, 0, (long)ranks * bytes, &tile);
  MPI_Type_commit(&tile);
  MPI_File_set_view(file, (long)rank * block, MPI_DOUBLE, tile, "native", MPI_INFO_NULL);
  MPI_Type_free(&blocks), MPI_Type_free(&tile);
  /* With no name, it goes away however the job ends. */
  align_ranks();
  if (rank == 0) unlink(path);
}

static void open_strided(void) { open_file(current->step); }
static void open_contiguous(void) { open_file(bytes); }
static void close_file(void) { close(descriptor), MPI_File_close(&file); }

static void write_together(void) {
  MPI_File_write_at_all(file, 0, out, bytes / 8, MPI_DOUBLE, MPI_STATUS_IGNORE);
}
static void write_alone(void) { MPI_File_write_at(file, 0, out, bytes / 8, MPI_DOUBLE, MPI_STATUS_IGNORE); }
static void read_together(void) {
  MPI_File_read_at_all(file, 0, in, bytes / 8, MPI_DOUBLE, MPI_STATUS_IGNORE);
}
static void prepare_read(void) { write_one(), write_together(); }
static void check_read(void) { expect(in, bytes, seed(rank, 0)); }

static void check_file(void) {
  long span = (long)ranks * (bytes - block) + block;
  /* Between nodes, only a flush makes one rank's writes visible to another. */
  if (!one_node) MPI_File_sync(file);
  if (pread(descriptor, in, span, (long)rank * block) != span) fail("the file is too short");
  for (long at = 0; at < bytes; at += block)
    expect(in + ranks * at, block, seed(rank, 0) + at / 8 * WORD_STEP);
}

#define FILE_CASE(name, title, write, call, check, open, unit, most)                                         \
  {name,                                                                                                     \
   title,                                                                                                    \
   write,                                                                                                    \
   call,                                                                                                     \
   check,                                                                                                    \
   open,                                                                                                     \
   close_file,                                                                                               \
   .step = unit,                                                                                             \
   .largest = most,                                                                                          \
   .copies = EACH_RANK,                                                                                      \
   .crossings = 1,                                                                                           \
   .traits = ONE_BY_ONE | NEEDS_TARGET | HOST_ONLY}

const struct benchmark files[] = {
    FILE_CASE("file", "Collective write, the ranks' doubles in turn", write_one, write_together, check_file,
              open_strided, 8, 2 << 20),
    FILE_CASE("file-rows", "Collective write, the ranks' blocks of 1056 bytes in turn", write_one,
              write_together, check_file, open_strided, 1056, 16 << 20),
    FILE_CASE("file-contiguous", "Collective write, one block for each rank", write_one, write_together,
              check_file, open_contiguous, 8, 16 << 20),
    FILE_CASE("file-independent", "Independent write, one block for each rank", write_one, write_alone,
              check_file, open_contiguous, 8, 16 << 20),
    FILE_CASE("file-read", "Collective read, the ranks' blocks of 1056 bytes in turn", prepare_read,
              read_together, check_read, open_strided, 1056, 16 << 20),
    {0},
};
