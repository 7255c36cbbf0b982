/* The start, the end and the helpers of an MPI test. It builds on any MPI from version 3.1 on. */
#pragma once

#include "harness.h"

#include <mpi.h>

#ifndef THREAD_LEVEL
#define THREAD_LEVEL MPI_THREAD_SINGLE
#endif

#define WORLD MPI_COMM_WORLD

#define CHECK_CLASS(call, wanted) CHECK_EQ(class_of(call), wanted)

static inline int class_of(int code) {
  int class;
  MPI_Error_class(code, &class);
  return class;
}

static inline int count_of(const MPI_Status *status, MPI_Datatype type) {
  int count;
  MPI_Get_count(status, type, &count);
  return count;
}

static inline int size_of(MPI_Comm comm) {
  int size;
  MPI_Comm_size(comm, &size);
  return size;
}

static inline int rank_in(MPI_Comm comm) {
  int position;
  MPI_Comm_rank(comm, &position);
  return position;
}

static inline MPI_Datatype committed(MPI_Datatype *type) {
  MPI_Type_commit(type);
  return *type;
}

static void barrier(void) { MPI_Barrier(WORLD); }

int main(int argc, char **argv) {
  int provided, length;
  char version[MPI_MAX_LIBRARY_VERSION_STRING];
  MPI_Init_thread(&argc, &argv, THREAD_LEVEL, &provided);
  rank = rank_in(WORLD), ranks = size_of(WORLD);
  CHECK(provided >= THREAD_LEVEL);

  run_tests(argc, argv, barrier);
  MPI_Get_library_version(version, &length);
  MPI_Finalize();
  if (rank == 0)
    printf("passed on %d ranks of %s\n", ranks, strstr(version, "Weft") ? "Weft" : "another MPI");
  return 0;
}
