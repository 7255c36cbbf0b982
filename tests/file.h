/* What the tests of files share. */
#pragma once

#include "check.h"

#include <fcntl.h>
#include <unistd.h>

#define OK(call) CHECK_EQ(call, MPI_SUCCESS)

/* The file of the running test. */
static char path[4096];

/* Makes up a `path` that no file has. */
static inline void fresh_path(void) {
  if (rank == 0) {
    snprintf(path, sizeof path, "%s/weft-test-XXXXXX", getenv("TMPDIR") ?: "/tmp");
    CHECK(close(mkstemp(path)) == 0 && unlink(path) == 0);
  }
  MPI_Bcast(path, sizeof path, MPI_CHAR, 0, WORLD);
}

/* A new file that goes away when it is closed. `hints` has keys and values in turn, and may be null. */
static inline MPI_File scratch(const char *const *hints) {
  MPI_File file;
  MPI_Info info;
  MPI_Info_create(&info);
  for (; hints && *hints; hints += 2) MPI_Info_set(info, hints[0], hints[1]);
  fresh_path();
  OK(MPI_File_open(WORLD, path, MPI_MODE_RDWR | MPI_MODE_CREATE | MPI_MODE_DELETE_ON_CLOSE, info, &file));
  MPI_Info_free(&info);
  return file;
}

/* Reads the file behind MPI's back, between two barriers. */
static inline long peek(void *into, long bytes) {
  barrier();
  int descriptor = open(path, O_RDONLY);
  long got = read(descriptor, into, bytes);
  close(descriptor);
  barrier();
  return got;
}

/* Shows this rank `block` items out of every `period`, from item `first` on. */
static inline void view_blocks(MPI_File file, MPI_Datatype item, int first, int block, int period,
                               const char *datarep) {
  MPI_Datatype one, tile;
  MPI_Aint extent;
  OK(MPI_File_set_view(file, 0, item, item, datarep, MPI_INFO_NULL));
  OK(MPI_File_get_type_extent(file, item, &extent));
  MPI_Type_create_indexed_block(1, block, &first, item, &one);
  MPI_Type_create_resized(one, 0, period * extent, &tile);
  OK(MPI_File_set_view(file, 0, item, committed(&tile), datarep, MPI_INFO_NULL));
  MPI_Type_free(&one), MPI_Type_free(&tile);
}

static inline MPI_Offset size_of_file(MPI_File file) {
  MPI_Offset size;
  OK(MPI_File_get_size(file, &size));
  return size;
}
