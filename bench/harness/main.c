/* The command line that `weft bench` uses.
 *
 *   PROGRAM list MEMORY RANKS
 *   PROGRAM plain|threaded|fresh MEMORY MILLISECONDS
 *   PROGRAM
 *
 * The first form prints the cases. The second runs a case for each line of input, `CASE BYTES`. The third
 * only starts and ends. */
#define _GNU_SOURCE
#include <dlfcn.h>

#include "harness.h"

enum { LARGEST = 64 << 20, LARGEST_BUFFER = 128 << 20, BACK_TO_BACK_BYTES = 256 };

const struct benchmark *current;
char *out, *in;
int bytes, back_to_back, partner, next, previous, root;
unsigned long stamp;
MPI_Status *no_statuses;

static long copies(const struct benchmark *benchmark) {
  return benchmark->copies == EACH_RANK ? ranks : benchmark->copies ?: 1;
}

struct sizes {
  long step, smallest, largest;
};

static struct sizes sizes_of(const struct benchmark *benchmark) {
  long only = benchmark->only == EMPTY ? 0 : benchmark->only, step = benchmark->step ?: 1;
  long largest = benchmark->largest ?: LARGEST, fitting = LARGEST_BUFFER / copies(benchmark);
  if (benchmark->only) return (struct sizes){1, only, only};
  return (struct sizes){step, benchmark->smallest ?: step,
                        (largest < fitting ? largest : fitting) / step * step};
}

static const char *job_of(const struct benchmark *benchmark) {
  return benchmark->traits & THREADED ? "threaded" : benchmark->traits & FRESH_JOB ? "fresh" : "plain";
}

static void list(void) {
  for (const struct family *family = program.families; family->name; family++) {
    for (const struct benchmark *it = family->benchmarks; it->name; it++) {
      struct sizes sizes = sizes_of(it);
      if (memory_is_gpu() && it->traits & HOST_ONLY) continue;
      printf("case %s %s %s %ld %ld %ld %d %s %s\n", it->name, family->name, job_of(it), sizes.step,
             sizes.smallest, sizes.largest, it->crossings, it->unit ?: "µs", it->title);
    }
  }
}

static _Noreturn void refuse(const char *word) {
  fprintf(stderr, "cannot use '%s'; this program is started by `weft bench`\n", word);
  exit(2);
}

static const struct benchmark *find(const char *name) {
  for (const struct family *family = program.families; family->name; family++)
    for (const struct benchmark *it = family->benchmarks; it->name; it++)
      if (!strcmp(it->name, name)) return it;
  refuse(name);
}

static void run(void) {
  if (current->needs && !dlsym(RTLD_DEFAULT, current->needs)) return;
  back_to_back = bytes <= BACK_TO_BACK_BYTES && !(current->traits & ONE_BY_ONE) && !memory_is_gpu();
  root = 0;
  open_buffers(copies(current) * bytes + 1);
  if (current->open) current->open();
  sample_fn *sample = current->sample ?: back_to_back ? time_back_to_back : time_one_by_one;
  if (current->run) current->run();
  else measure(current->name, bytes, sample, back_to_back ? MOST_BACK_TO_BACK : MOST_ALONE);
  if (current->close) current->close();
  close_buffers();
  /* Nothing of this case may meet the next one's wildcards, nor fail under its name. */
  align_ranks();
}

static void serve(void) {
  partner = (rank ^ 1) < ranks ? rank ^ 1 : MPI_PROC_NULL;
  next = (rank + 1) % ranks, previous = (rank + ranks - 1) % ranks;
  no_statuses = MPI_STATUSES_IGNORE;
  for (const char *order; (order = next_order());) {
    char name[64];
    if (sscanf(order, "%63s %9d", name, &bytes) != 2) refuse(order);
    current = find(name);
    struct sizes sizes = sizes_of(current);
    if (bytes < sizes.smallest || bytes > sizes.largest || bytes % sizes.step) refuse(order);
    run();
  }
}

int main(int argc, char **argv) {
  if (argc == 1) return MPI_Init(NULL, NULL) || MPI_Finalize();
  if (argc != 4 || !choose_memory(argv[2])) refuse(argv[argc > 2 ? 2 : 1]);
  if (!strcmp(argv[1], "list")) {
    if ((ranks = atoi(argv[3])) < 1) refuse(argv[3]);
    return list(), 0;
  }
  int threaded = !strcmp(argv[1], "threaded"), level, ended;
  if (threaded) MPI_Init_thread(NULL, NULL, MPI_THREAD_MULTIPLE, &level);
  else MPI_Init(NULL, NULL);
  if (threaded && level < MPI_THREAD_MULTIPLE) fail("the library lacks MPI_THREAD_MULTIPLE");
  if (program.start) program.start();
  open_sampler(atof(argv[3]));
  serve();
  if (program.finish) program.finish();
  /* Open MPI's shmem_finalize ends MPI too. */
  MPI_Finalized(&ended);
  return ended ? 0 : MPI_Finalize();
}
