/* The start, the end and the helpers of an OpenSHMEM test. */
#pragma once

#include "../harness.h"

#include <shmem.h>

#ifndef THREAD_LEVEL
#define THREAD_LEVEL SHMEM_THREAD_SINGLE
#endif

#define WORLD SHMEM_TEAM_WORLD

/* Two symmetric arenas, which take different paths: a block of the heap, and a static variable. */
enum { ARENA = 4 << 20 };
static long double static_arena[ARENA / sizeof(long double)];
static void *arenas[2] = {NULL, static_arena};

/* Arena `index` with every byte set to `fill`, once all PEs are done with it and until all have it. */
static inline void *arena(int index, int fill) {
  shmem_barrier_all();
  memset(arenas[index], fill, ARENA);
  shmem_barrier_all();
  return arenas[index];
}

#define EACH_ARENA(index) for (int index = 0; index < 2; index++)

/* `check(type, name)` for the types of one of the standard's tables. */
/* clang-format off */
#define BIT_TYPES(check)                                                                                     \
  check(unsigned, uint) check(unsigned long, ulong) check(unsigned long long, ulonglong)                     \
  check(int32_t, int32) check(int64_t, int64) check(uint32_t, uint32) check(uint64_t, uint64)
#define AMO_TYPES(check)                                                                                     \
  BIT_TYPES(check) check(int, int) check(long, long) check(long long, longlong) check(size_t, size)          \
  check(ptrdiff_t, ptrdiff)
#define EXTENDED_TYPES(check) AMO_TYPES(check) check(float, float) check(double, double)
#define SYNC_TYPES(check) AMO_TYPES(check) check(short, short) check(unsigned short, ushort)
#define RMA_TYPES(check)                                                                                     \
  SYNC_TYPES(check) check(float, float) check(double, double) check(long double, longdouble)                 \
  check(char, char) check(signed char, schar) check(unsigned char, uchar) check(int8_t, int8)                \
  check(int16_t, int16) check(uint8_t, uint8) check(uint16_t, uint16)
/* clang-format on */

int main(int argc, char **argv) {
  int provided;
  char vendor[SHMEM_MAX_NAME_LEN];
  CHECK_EQ(shmem_init_thread(THREAD_LEVEL, &provided), 0);
  rank = shmem_my_pe(), ranks = shmem_n_pes();
  CHECK(provided >= THREAD_LEVEL);
  arenas[0] = shmem_malloc(ARENA);
  run_tests(argc, argv, shmem_barrier_all);
  shmem_info_get_name(vendor);
  shmem_finalize();
  if (rank == 0) printf("passed on %d ranks of %s\n", ranks, vendor);
  return 0;
}
