/* What a benchmark is made of. A program lists its families, and the harness is its `main`. */
#pragma once

#include <mpi.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "sampler.h"

#define WORLD MPI_COMM_WORLD
#define LENGTH(array) (int)(sizeof(array) / sizeof *(array))

enum { EACH_RANK = -1, EMPTY = -1 };

enum trait {
  PAIRED = 1,       /* only ranks with a partner take part */
  ONE_BY_ONE = 2,   /* short calls too are timed alone */
  FIXED_ROOT = 4,   /* else the root moves on each time, so that it cannot run ahead */
  NEEDS_TARGET = 8, /* a rank stays in the library until all have finished the call */
  HOST_ONLY = 16,   /* it cannot use GPU memory */
  THREADED = 32,    /* it needs MPI_THREAD_MULTIPLE, which slows some libraries down, and so another job */
  FRESH_JOB = 64,   /* it needs a job to itself */
};

struct benchmark {
  const char *name, *title;
  /* Only `call` is needed. The buffers are written before each call and checked after it. */
  void (*write)(void), (*call)(void), (*check)(void);
  void (*open)(void), (*close)(void);
  sample_fn *sample; /* times the calls, if the harness should not */
  void (*run)(void); /* also prints the results */
  const char *needs; /* a function that older libraries lack */
  const char *unit;  /* if not microseconds */
  long only;         /* its one size, or EMPTY */
  long step;         /* sizes are multiples of this */
  long smallest, largest;
  int copies;    /* how many times its size a buffer holds, or EACH_RANK */
  int crossings; /* how many times its size moves in one direction at a time, for a bandwidth */
  unsigned traits;
};

/* Both lists end with an empty entry. */
struct family {
  const char *name;
  const struct benchmark *benchmarks;
};

extern const struct program {
  const struct family *families;
  void (*start)(void), (*finish)(void); /* just inside MPI_Init and MPI_Finalize */
} program;

extern const struct benchmark *current;
extern char *out, *in;
extern int bytes;
extern int back_to_back; /* calls follow each other with no barrier between them */
extern int partner;      /* or MPI_PROC_NULL, for the last of an odd number */
extern int next, previous, root;
extern unsigned long stamp;     /* differs from call to call, so that stale data is wrong data */
extern MPI_Status *no_statuses; /* hides MPICH's MPI_STATUSES_IGNORE from -Wstringop-overflow */

/* memory.c */
int choose_memory(const char *kind);
int memory_is_gpu(void);
void *allocate(size_t length);
void release(void *memory);
void open_buffers(size_t length);
void close_buffers(void);
/* Runs `write` or `check`, which see GPU buffers through copies on the host. */
void on_host(void (*step)(void));

/* timing.c */
enum { MOST_BACK_TO_BACK = 1 << 12, MOST_ALONE = MOST_FIGURES / 2 };
sample_fn time_back_to_back, time_one_by_one;

/* The largest of each moment over the ranks add up to a time. That is the slowest rank's. But ranks that
 * share a core start in turn, so there it lasts from the first start to the last end. */
static inline void note_moments(double moments[2], double start, double end) {
  double origin = crowded && one_node ? 0 : start;
  moments[0] = end - origin, moments[1] = origin - start;
}

static inline double time_loop(int repeats, void write(void), void call(void), void check(void)) {
  int idle = current->traits & PAIRED && partner == MPI_PROC_NULL, moves = !(current->traits & FIXED_ROOT);
  align_ranks();
  double moments[2], start = now_us();
  for (int i = 0; i < repeats; i++) {
    stamp++;
    if (moves && ++root == ranks) root = 0;
    if (idle) continue;
    if (write) write();
    call();
    if (check) check();
  }
  note_moments(moments, start, now_us());
  if (current->traits & NEEDS_TARGET) MPI_Barrier(WORLD);
  keep_largest(moments, 2);
  return (moments[0] + moments[1]) / repeats;
}
