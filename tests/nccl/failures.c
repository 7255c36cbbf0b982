/* Mistakes and deaths give errors, and leave no stream waiting. */
#include "ranks.h"

static ncclResult_t async_error(void) {
  ncclResult_t error;
  NCCL(ncclCommGetAsyncError(comm, &error));
  return error;
}

static ncclResult_t sum(void *data, size_t count) {
  return ncclAllReduce(data, data, count, ncclFloat, ncclSum, comm, stream);
}

static void abort_soon(void) {
  double start = now();
  NCCL(ncclCommAbort(comm));
  finish();
  REQUIRE(now() - start < 5);
  comm = NULL;
}

static void bad_arguments_then_a_mismatch(void) {
  float host[4], *data = gpu_alloc(1 << 21);
  REQUIRE(sum(host, 4) == ncclInvalidArgument && strstr(ncclGetLastError(comm), "not GPU memory"));
  REQUIRE(sum(data, 1 << 20) == ncclInvalidArgument && sum(data, -1) == ncclInvalidArgument);
  REQUIRE(ncclBcast(data, 1, ncclFloat, size, comm, stream) == ncclInvalidArgument);
  REQUIRE(ncclAllReduce(data, data, 1, ncclNumTypes, ncclSum, comm, stream) == ncclInvalidArgument);
  REQUIRE(ncclAllReduce(data, data, 1, ncclFloat, ncclNumOps, comm, stream) == ncclInvalidArgument);
  NCCL(sum(data, 4));
  finish();
  ncclResult_t result = sum(data, 4 + rank);
  finish();
  REQUIRE((result == ncclSuccess || result == ncclInvalidUsage) && async_error() == ncclInvalidUsage);
}

/* One short call and one long, since they wait in different ways. */
static void wait_in_vain(void) {
  void *data = gpu_alloc(1 << 26);
  double start = now();
  sum(data, 4), sum(data, 1 << 24);
  finish();
  REQUIRE(async_error() == ncclRemoteError && sum(data, 4) == ncclRemoteError && now() - start < 10);
  abort_soon();
}

static void a_death(void) {
  if (rank == 1) raise(SIGKILL);
  wait_in_vain();
}

static void an_early_end(void) {
  if (rank != 1) wait_in_vain();
}

static void an_abort_while_waiting(void) {
  void *data = gpu_alloc(4);
  if (rank == 0) NCCL(sum(data, 1));
  while (rank != 0 && async_error() == ncclSuccess) usleep(1000);
  abort_soon();
}

static void a_full_gpu(void) {
  ncclComm_t part;
  void *data = gpu_alloc(4), *spare = gpu_alloc(6 << 20);
  for (int round = 0; round < 2; round++) {
    if (rank == 0) gpu_fill_up();
    /* In the second round there is room for the kernels, but not for staging. */
    if (rank == 0 && round == 1) gpu_free(spare);
    NCCL(sum(data, 1));
    finish();
    REQUIRE(ncclCommSplit(comm, 0, 0, &part, NULL) == ncclUnhandledCudaError);
    REQUIRE(strstr(ncclGetLastError(comm), "OUT_OF_MEMORY"));
    NCCL(sum(data, 1));
    finish();
  }
  gpu_make_room();
}

int main(void) {
  if (run_ranks(2, bad_arguments_then_a_mismatch) || run_ranks(3, a_death) || run_ranks(2, an_early_end) ||
      run_ranks(2, an_abort_while_waiting) || run_ranks(3, a_full_gpu))
    return 1;
  puts("passed");
}
