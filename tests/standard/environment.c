/* What a program can ask about the library, and the profiling interface. */
#define THREAD_LEVEL MPI_THREAD_FUNNELED
#include "../check.h"

#include <unistd.h>

TEST(the_library_describes_itself) {
  int initialized, finalized, level, is_main, version, subversion, length;
  char name[MPI_MAX_PROCESSOR_NAME];
  MPI_Initialized(&initialized);
  MPI_Finalized(&finalized);
  MPI_Query_thread(&level);
  MPI_Is_thread_main(&is_main);
  CHECK(initialized && !finalized && level >= MPI_THREAD_FUNNELED && is_main);
  MPI_Get_version(&version, &subversion);
  CHECK(version * 10 + subversion >= 31);
  MPI_Get_processor_name(name, &length);
  CHECK(length > 0 && length == (int)strlen(name));
}

TEST(the_clock_counts_seconds) {
  double start = MPI_Wtime();
  usleep(20000);
  CHECK(MPI_Wtime() - start > 0.019 && MPI_Wtime() - start < 19 && MPI_Wtick() > 0 && MPI_Wtick() < 0.01);
}

TEST(allocated_memory_is_a_buffer_like_any_other) {
  EACH_COUNT(count) {
    int *out, *in;
    MPI_Alloc_mem(count * sizeof(int), MPI_INFO_NULL, &out);
    MPI_Alloc_mem(count * sizeof(int), MPI_INFO_NULL, &in);
    for (int i = 0; i < count; i++) out[i] = pattern(rank, i);
    MPI_Sendrecv(out, count, MPI_INT, next, 0, in, count, MPI_INT, previous, 0, WORLD, MPI_STATUS_IGNORE);
    CHECK_EACH(in, count, pattern(previous, i));
    MPI_Free_mem(out), MPI_Free_mem(in);
  }
}

static int sends, allreduces;

int MPI_Send(const void *data, int count, MPI_Datatype type, int to, int tag, MPI_Comm comm) {
  sends++;
  return PMPI_Send(data, count, type, to, tag, comm);
}

int MPI_Allreduce(const void *from, void *to, int count, MPI_Datatype type, MPI_Op op, MPI_Comm comm) {
  allreduces++;
  return PMPI_Allreduce(from, to, count, type, op, comm);
}

TEST(a_profiler_sees_the_programs_calls_and_no_others) {
  int value;
  MPI_Request request;
  MPI_Comm comm;
  MPI_Pcontrol(1);
  MPI_Comm_split(WORLD, 0, 0, &comm);
  MPI_Irecv(&value, 1, MPI_INT, previous, 0, comm, &request);
  MPI_Send(&rank, 1, MPI_INT, next, 0, comm);
  MPI_Wait(&request, MPI_STATUS_IGNORE);
  MPI_Allreduce(MPI_IN_PLACE, &value, 1, MPI_INT, MPI_MAX, comm);
  MPI_Comm_free(&comm);
  CHECK(value == ranks - 1 && sends == 1 && allreduces == 1);
}
