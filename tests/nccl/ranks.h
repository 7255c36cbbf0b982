/* Starts ranks with no launcher, as NCCL programs do, and checks what they get. */
#pragma once

#include <nccl.h>
#include <signal.h>
#include <stdint.h>
#include <string.h>
#include <sys/wait.h>
#include <time.h>
#include <unistd.h>

#include "../gpu/driver.h"

static int rank, size;
static ncclComm_t comm;
static cudaStream_t stream;

#define REQUIRE(condition)                                                                                   \
  do {                                                                                                       \
    if (!(condition)) {                                                                                      \
      fprintf(stderr, "%s:%d: rank %d of %d: not %s\n", __FILE__, __LINE__, rank, size, #condition);         \
      exit(1);                                                                                               \
    }                                                                                                        \
  } while (0)
#define NCCL(call) REQUIRE((call) == ncclSuccess)

static inline double now(void) {
  struct timespec time;
  clock_gettime(CLOCK_MONOTONIC, &time);
  return time.tv_sec + time.tv_nsec * 1e-9;
}

static inline cudaStream_t new_stream(void) {
  cudaStream_t made;
  CUDA(cuStreamCreate, &made, 1);
  return made;
}

static inline void finish(void) { CUDA(cuStreamSynchronize, stream); }

/* A copy that is over when it returns. */
static inline void copy(void *to, const void *from, size_t bytes) {
  CUDA(cuMemcpyAsync, to, from, bytes, stream);
  finish();
}

static inline void begin_capture(void) { CUDA(cuStreamBeginCapture_v2, stream, 0); }

static inline void *end_capture(void) {
  void *graph, *executable;
  CUDA(cuStreamEndCapture, stream, &graph);
  CUDA(cuGraphInstantiateWithFlags, &executable, graph, 0L);
  return executable;
}

/* Runs `program` in `count` processes. Returns 0 if each ends well, or by its own SIGKILL. */
static inline int run_ranks(int count, void (*program)(void)) {
  ncclUniqueId id;
  NCCL(ncclGetUniqueId(&id));
  size = count;
  for (rank = 0; rank < size; rank++) {
    if (fork()) continue;
    alarm(60);
    REQUIRE(gpu_start());
    stream = new_stream();
    NCCL(ncclCommInitRank(&comm, size, id, rank));
    program();
    NCCL(ncclCommDestroy(comm));
    exit(0);
  }
  int status, failed = 0;
  while (wait(&status) > 0) failed |= status != 0 && status != SIGKILL;
  return failed;
}
