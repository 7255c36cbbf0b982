/* Weft leaves CUDA, its contexts and the GPU's memory as the program has them. */
#include "memory.h"

#include <unistd.h>

enum { NOT_INITIALIZED = 3, NOT_READY = 600, LONG = 1000003 };

TEST(cuda_is_not_started_for_the_program) {
  int sum = 1;
  void *context;
  MPI_Allreduce(MPI_IN_PLACE, &sum, 1, MPI_INT, MPI_SUM, WORLD);
  cuda_library = dlopen("libcuda.so.1", RTLD_NOW);
  if (cuda_library) CHECK_EQ(CUDA_TRY(cuCtxGetCurrent, &context), NOT_INITIALIZED);
}

TEST(the_current_context_stays) {
  need_gpu();
  void *other, *seen;
  CUDA(cuCtxCreate_v2, &other, 0, 0);
  pass_on(DEVICE, DEVICE, LONG, 0);
  CUDA(cuCtxPopCurrent_v2, &seen);
  for (Kind kind = DEVICE; kind < KINDS; kind++)
    for (int none = 0; none < 2; none++) {
      CUDA(cuCtxSetCurrent, cuda_context);
      Memory mine = ints(kind, LONG, rank, 0), theirs = ints(kind, LONG, BLANK, 0);
      CUDA(cuStreamSynchronize, NULL);
      CUDA(cuCtxSetCurrent, (none ? NULL : other));
      MPI_Sendrecv(mine.at, LONG, MPI_INT, next, 0, theirs.at, LONG, MPI_INT, previous, 0, WORLD,
                   MPI_STATUS_IGNORE);
      CUDA(cuCtxGetCurrent, &seen);
      CHECK(seen == (none ? NULL : other));
      CUDA(cuCtxSetCurrent, cuda_context);
      EXPECT(theirs, LONG, previous);
      release(mine);
    }
  CUDA(cuCtxDestroy_v2, other);
}

static _Atomic int released;

/* Stands for a long kernel. It gives up in the end, so that the test fails rather than hangs. */
static void hold_stream(void *unused) {
  (void)unused;
  for (int ticks = 0; ticks < 8000 && !released; ticks++) usleep(1000);
}

TEST(known_buffers_do_not_wait_for_the_default_stream) {
  for (Kind kind = DEVICE; kind < KINDS; kind++) {
    Memory mine = ints(kind, LONG, rank, 0), theirs = ints(kind, LONG, BLANK, 0);
    for (int round = 0; round < 20; round++) {
      if (round == 1) {
        released = 0;
        CUDA(cuLaunchHostFunc, NULL, hold_stream, NULL);
      }
      for (int count = 1; count <= LONG; count *= 1000) {
        MPI_Allreduce(mine.at, theirs.at, count, MPI_INT, MPI_MAX, WORLD);
        MPI_Sendrecv(mine.at, count, MPI_INT, next, 0, theirs.at, count, MPI_INT, previous, 0, WORLD,
                     MPI_STATUS_IGNORE);
      }
    }
    if (CUDA_TRY(cuStreamQuery, NULL) != NOT_READY) FAIL("kind %d waited for the default stream", kind);
    released = 1;
    CUDA(cuStreamSynchronize, NULL);
    release(mine), release(theirs);
  }
}

TEST(messages_flow_while_a_mapping_expires_behind_a_kernel) {
  Memory mine = ints(DEVICE, LONG, rank, 0), theirs = ints(DEVICE, LONG, BLANK, 0);
  for (int round = 0; round < 200; round++, usleep(10000)) {
    if (round == 1) {
      pass_on(DEVICE, DEVICE, LONG, 0);
      released = 0;
      CUDA(cuLaunchHostFunc, NULL, hold_stream, NULL);
    }
    MPI_Sendrecv(mine.at, LONG, MPI_INT, next, 0, theirs.at, LONG, MPI_INT, previous, 0, WORLD,
                 MPI_STATUS_IGNORE);
  }
  CHECK_EQ(CUDA_TRY(cuStreamQuery, NULL), NOT_READY);
  released = 1;
  EXPECT(theirs, LONG, previous);
  release(mine);
}

static long free_mebibytes(void) {
  MPI_Barrier(WORLD);
  size_t free = gpu_free_bytes();
  MPI_Barrier(WORLD);
  return free >> 20;
}

TEST(freed_memory_comes_back) {
  enum { MEBIBYTES = 512 };
  pass_on(DEVICE, DEVICE, LONG, 0);
  long before = free_mebibytes();
  for (int round = 0; round < 12; round++) {
    int *mine = gpu_alloc(MEBIBYTES << 20), *theirs = mine + LONG, last;
    CUDA(cuMemsetD32_v2, mine, round, (size_t)LONG);
    MPI_Sendrecv(mine, LONG, MPI_INT, next, 0, theirs, LONG, MPI_INT, previous, 0, WORLD, MPI_STATUS_IGNORE);
    gpu_copy(&last, theirs + LONG - 1, sizeof last);
    CHECK_EQ(last, round);
    gpu_free(mine);
    CHECK(before - free_mebibytes() < 3 * MEBIBYTES * ranks);
  }
  sleep(2);
  CHECK(before - free_mebibytes() < MEBIBYTES / 2);
}

TEST(a_buffer_longer_than_its_allocation_is_an_error) {
  Memory mine = ints(DEVICE, 20000, rank, 0), theirs = ints(DEVICE, 10000, BLANK, 0);
  MPI_Request request;
  char message[MPI_MAX_ERROR_STRING];
  MPI_Comm_set_errhandler(WORLD, MPI_ERRORS_RETURN);
  MPI_Isend(mine.at, 20000, MPI_INT, next, 0, WORLD, &request);
  MPI_Error_string(MPI_Recv(theirs.at, 20000, MPI_INT, previous, 0, WORLD, MPI_STATUS_IGNORE), message,
                   &(int){0});
  if (!strstr(message, "past the end of its allocation")) FAIL("the error is: %s", message);
  MPI_Wait(&request, MPI_STATUS_IGNORE);
  MPI_Comm_set_errhandler(WORLD, MPI_ERRORS_ARE_FATAL);
  release(mine), release(theirs);
}

/* The last reset comes just before MPI_Finalize, as in many programs. */
TEST(the_device_may_be_reset) {
  for (int round = 0; round < 2; round++) {
    if (round) CHECK(gpu_start());
    for (Kind kind = HOST; kind < KINDS; kind += 2)
      pass_on(DEVICE, kind, 100003, 0), pass_on(kind, kind, LONG, 0);
    MPI_Barrier(WORLD);
    CUDA(cuDevicePrimaryCtxReset_v2, 0);
  }
}
