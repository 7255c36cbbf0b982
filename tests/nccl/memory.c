/* Buffers that peers map, and those that they cannot; memory that is freed; and the size of staging.
 * Its argument is the number of ranks. */
#include "ranks.h"

enum { COUNT = 3000001, GIB = 1 << 30, MIB = 1 << 20 };
static void *token;

static void barrier(void) {
  NCCL(ncclAllReduce(token, token, 1, ncclInt, ncclMax, comm, stream));
  finish();
}

/* The GPU's free memory while all ranks stand still. */
static size_t free_bytes(void) {
  barrier();
  size_t bytes = gpu_free_bytes();
  barrier();
  return bytes;
}

static void expect(int *at, int wanted) {
  int got;
  copy(&got, at, sizeof got);
  REQUIRE(got == wanted);
}

static void sum(int *data, size_t count) {
  CUDA(cuMemsetD32Async, data, rank + 1, count, stream);
  NCCL(ncclAllReduce(data, data, count, ncclInt, ncclSum, comm, stream));
  expect(data, size * (size + 1) / 2), expect(data + count - 1, size * (size + 1) / 2);
}

/* The ranks from `pooled` on have memory that cannot be mapped, and rank `late` calls last. */
static void mixed(int pooled, int late) {
  size_t count = (size_t)COUNT * size;
  int *data;
  void *handle;
  if (rank < pooled) data = gpu_alloc(8 * count);
  else CUDA(cuMemAllocAsync, &data, 8 * count, stream);
  NCCL(ncclCommRegister(comm, data, 8 * count, &handle));
  for (int step = 0; step < 3; step++) {
    CUDA(cuMemsetD32Async, data, rank + 1, count, stream);
    barrier();
    usleep(rank == late ? 6000 : rank ? 3000 : 0);
    if (step == 0) sum(data, count);
    if (step == 1) NCCL(ncclAlltoAll(data, data + count, COUNT, ncclInt, comm, stream));
    if (step == 1) expect(data + count, 1), expect(data + 2 * count - 1, size);
    if (step == 2) NCCL(ncclReduceScatter(data, data + count, COUNT, ncclInt, ncclMax, comm, stream));
    if (step == 2) expect(data + count, size), expect(data + count + COUNT - 1, size);
  }
  NCCL(ncclCommDeregister(comm, handle));
  gpu_free(data);
}

static void freed_memory_comes_back(void) {
  size_t before = free_bytes();
  for (size_t round = 0; round < 8; round++) {
    int *data;
    NCCL(ncclMemAlloc((void **)&data, GIB + 2 * MIB * round));
    sum(data, GIB / 4);
    REQUIRE(free_bytes() + 3 * (size_t)size * GIB > before);
    NCCL(ncclMemFree(data));
  }
  /* Unmapping must not spoil a capture, which PyTorch starts right after freeing its cache. */
  begin_capture();
  NCCL(ncclAllReduce(token, token, 1, ncclInt, ncclMax, comm, stream));
  usleep(300000);
  CUDA(cuGraphLaunch, end_capture(), stream);
  finish();
  usleep(200000);
  REQUIRE(free_bytes() + GIB / 2 > before);
}

/* The first communicator has half of the 64 MiB. The allowance is for each one's kernels and flags. */
static void communicators_divide_the_staging(void) {
  enum { MORE = 10, ALLOWANCE = 4 };
  ncclComm_t comms[MORE];
  int *data = gpu_alloc(4 * COUNT);
  size_t before = free_bytes();
  for (int i = 0; i < MORE; i++) NCCL(ncclCommSplit(comm, 0, rank, &comms[i], NULL));
  REQUIRE(free_bytes() + (size_t)size * (32 + MORE * ALLOWANCE) * MIB >= before);
  ncclComm_t first = comm;
  comm = comms[MORE - 1];
  sum(data, 1000), sum(data, COUNT), mixed(1, 1);
  comm = first;
  for (int i = 0; i < MORE; i++) NCCL(ncclCommDestroy(comms[i]));
}

static void program(void) {
  token = gpu_alloc(4);
  freed_memory_comes_back();
  mixed(size, 0), mixed(1, 1), mixed(size - 1, size - 2), mixed(0, 0);
  communicators_divide_the_staging();
}

int main(int count, char **arguments) {
  if (run_ranks(count > 1 ? atoi(arguments[1]) : 2, program)) return 1;
  puts("passed");
}
