/* Every kind of memory that a CUDA program may pass. CUDA starts after MPI_Init, on first use. */
#pragma once

#include "../check.h"
#include "driver.h"

typedef enum { HOST, PINNED, DEVICE, MANAGED, POOLED, VIRTUAL, KINDS } Kind;
#define EACH_KIND(kind) for (Kind kind = 0; kind < KINDS; kind++)

/* `bytes` of data at `at`, with a guard on each side. */
typedef struct {
  Kind kind;
  char *base, *at;
  size_t bytes, room;
} Memory;

enum { GUARD = 256, GRANULE = 2 << 20 };

/* Ends the program if there is no GPU. */
static inline void need_gpu(void) {
  if (cuda_context || gpu_start()) return;
  MPI_Finalize();
  if (rank == 0) puts("skipped: no GPU");
  exit(0);
}

static inline void *map_virtual(size_t room) {
  struct {
    int pinned, handles, on_device, device;
    void *unused[2];
  } properties = {.pinned = 1, .on_device = 1};
  struct {
    int on_device, device, read_write;
  } access = {1, 0, 3};
  void *base, *handle;
  CUDA(cuMemAddressReserve, &base, room, 0L, 0L, 0L);
  CUDA(cuMemCreate, &handle, room, &properties, 0L);
  CUDA(cuMemMap, base, room, 0L, handle, 0L);
  CUDA(cuMemRelease, handle);
  CUDA(cuMemSetAccess, base, room, &access, 1L);
  return base;
}

/* Holds a copy of `data`, `skew` bytes off alignment. Like many programs, it does not wait for the copy. */
static inline Memory place(Kind kind, const void *data, size_t bytes, int skew) {
  need_gpu();
  Memory memory = {kind, .bytes = bytes, .room = bytes + 2 * GUARD + skew};
  if (kind == HOST) memory.base = malloc(memory.room);
  if (kind == PINNED) CUDA(cuMemAllocHost_v2, &memory.base, memory.room);
  if (kind == DEVICE) memory.base = gpu_alloc(memory.room);
  if (kind == MANAGED) CUDA(cuMemAllocManaged, &memory.base, memory.room, 1);
  if (kind == POOLED) CUDA(cuMemAllocAsync, &memory.base, memory.room, NULL);
  if (kind == VIRTUAL) memory.base = map_virtual(memory.room = (memory.room / GRANULE + 1) * GRANULE);
  memory.at = memory.base + GUARD + skew;
  char *image = memset(malloc(bytes + 2 * GUARD), 0x5a, bytes + 2 * GUARD);
  memcpy(image + GUARD, data, bytes);
  gpu_copy(memory.at - GUARD, image, bytes + 2 * GUARD);
  free(image);
  return memory;
}

static inline void release(Memory memory) {
  if (memory.kind == HOST) free(memory.base);
  if (memory.kind == PINNED) CUDA(cuMemFreeHost, memory.base);
  if (memory.kind == DEVICE || memory.kind == MANAGED) gpu_free(memory.base);
  if (memory.kind == POOLED) CUDA(cuMemFreeAsync, memory.base, NULL);
  if (memory.kind == VIRTUAL) {
    CUDA(cuStreamSynchronize, NULL);
    CUDA(cuMemUnmap, memory.base, memory.room);
    CUDA(cuMemAddressFree, memory.base, memory.room);
  }
}

/* `count` ints of a pattern, or of BLANK. */
static inline Memory ints(Kind kind, long count, int seed, int skew) {
  int *data = seed == BLANK ? blank(count) : filled(count, seed);
  Memory memory = place(kind, data, count * sizeof(int), skew);
  free(data);
  return memory;
}

/* Releases the memory, having checked its guards, and returns what it held, then a BLANK. */
static inline int *taken(Memory memory) {
  char *image = malloc(memory.bytes + 2 * GUARD);
  gpu_copy(image, memory.at - GUARD, memory.bytes + 2 * GUARD);
  CHECK_EACH(image, GUARD, 0x5a);
  CHECK_EACH(image + GUARD + memory.bytes, GUARD, 0x5a);
  int *data = memcpy(blank(memory.bytes / sizeof(int) + 1), image + GUARD, memory.bytes);
  free(image);
  release(memory);
  return data;
}

#define EXPECT(memory, count, seed)                                                                          \
  do {                                                                                                       \
    int *held = taken(memory);                                                                               \
    CONSUME(held, count, seed);                                                                              \
  } while (0)

/* Passes a pattern round the ring, and checks it. */
static inline void pass_on(Kind from, Kind to, long count, int skew) {
  Memory mine = ints(from, count, rank + count, skew), theirs = ints(to, count + 3, BLANK, skew / 2);
  MPI_Status status;
  MPI_Sendrecv(mine.at, count, MPI_INT, next, 0, theirs.at, count + 3, MPI_INT, previous, 0, WORLD, &status);
  CHECK_EQ(count_of(&status, MPI_INT), count);
  EXPECT(theirs, count, previous + count);
  release(mine);
}
