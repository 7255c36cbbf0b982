#define _GNU_SOURCE
#include "sampler.h"

#include <fcntl.h>
#include <mpi.h>
#include <sched.h>
#include <semaphore.h>
#include <stdatomic.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/syscall.h> /* glibc 2.17 has no memfd_create */
#include <time.h>
#include <unistd.h>

enum { ORDER_BYTES = 128, LINES = 15, FEWEST_SAMPLES = 3, MOST_SAMPLES = 4096, SPINS_BEFORE_YIELD = 1 << 16 };
enum { ONE_CALL_BYTES = 1 << 20 }; /* from here on, a sample is one call */
static const double FAR_US = 0.15; /* a slower hand-off is far */
static const double OVERTIME = 8;  /* budgets after which one sample is enough */

int rank, ranks, crowded, one_node;
static double budget_us;

/* Lines lie two apart, out of reach of the adjacent-line prefetcher. */
struct line {
  _Alignas(128) atomic_ulong turn;
};

/* What one rank writes and the others read. A line's cost depends on its address, so several take turns. */
static struct seat {
  struct line arrived, volleys[LINES];
  double figures[2][MOST_FIGURES];
  sem_t ordered;
  char order[ORDER_BYTES];
} *seats;

double now_us(void) {
  struct timespec now;
  clock_gettime(CLOCK_MONOTONIC, &now);
  return now.tv_sec * 1e6 + now.tv_nsec / 1e3;
}

static int ascending(const void *a, const void *b) {
  return (*(const double *)a > *(const double *)b) - (*(const double *)a < *(const double *)b);
}

double median(double *values, int count) {
  qsort(values, count, sizeof *values, ascending);
  return (values[count / 2] + values[(count - 1) / 2]) / 2;
}

void fail(const char *what) {
  printf("failure rank %d: %s\n", rank, what);
  fflush(stdout);
  MPI_Abort(MPI_COMM_WORLD, 1);
  exit(1);
}

static void survey_nodes(void) {
  MPI_Comm node;
  cpu_set_t cores;
  int neighbours;
  MPI_Comm_split_type(MPI_COMM_WORLD, MPI_COMM_TYPE_SHARED, 0, MPI_INFO_NULL, &node);
  MPI_Comm_size(node, &neighbours);
  if (sched_getaffinity(0, sizeof cores, &cores)) memset(&cores, -1, sizeof cores);
  MPI_Allreduce(MPI_IN_PLACE, &cores, sizeof cores, MPI_UNSIGNED_CHAR, MPI_BOR, node);
  MPI_Comm_free(&node);
  one_node = neighbours == ranks;
  crowded = neighbours > CPU_COUNT(&cores);
  MPI_Allreduce(MPI_IN_PLACE, &crowded, 1, MPI_INT, MPI_MAX, MPI_COMM_WORLD);
}

/* Leaves `seats` null unless every rank can map them, which ranks in separate containers cannot. */
static void take_seats(void) {
  int file = rank == 0 ? syscall(SYS_memfd_create, "weft-bench", 0) : -1, own = file;
  char path[64];
  size_t length = ranks * sizeof *seats;
  snprintf(path, sizeof path, "/proc/%d/fd/%d", (int)getpid(), file);
  if (rank == 0 && ftruncate(file, length)) fail("cannot make a page to share");
  MPI_Bcast(path, sizeof path, MPI_CHAR, 0, MPI_COMM_WORLD);
  char target[64] = "";
  if (rank != 0 && readlink(path, target, sizeof target - 1) > 0 && strstr(target, "memfd:weft-bench"))
    own = open(path, O_RDWR);
  void *mapped = mmap(NULL, length, PROT_READ | PROT_WRITE, MAP_SHARED, own, 0);
  int seated = mapped != MAP_FAILED && !sem_init(&((struct seat *)mapped)[rank].ordered, 1, 0);
  MPI_Allreduce(MPI_IN_PLACE, &seated, 1, MPI_INT, MPI_MIN, MPI_COMM_WORLD);
  if (seated) seats = mapped;
}

void open_sampler(double milliseconds) {
  budget_us = 1e3 * milliseconds;
  MPI_Comm_rank(MPI_COMM_WORLD, &rank);
  MPI_Comm_size(MPI_COMM_WORLD, &ranks);
  if (ranks < 2) fail("the job has one rank; the launcher and the library may not belong together");
  survey_nodes();
  if (one_node) take_seats();
}

static inline void await_turn(struct line *line, unsigned long turn) {
  for (unsigned spins = 1; atomic_load_explicit(&line->turn, memory_order_acquire) < turn; spins++) {
    if (crowded || spins % SPINS_BEFORE_YIELD == 0) sched_yield();
    /* The other rank may be waiting for something that this one's library has yet to send. */
    if (spins % (crowded ? 64 : SPINS_BEFORE_YIELD) == 0)
      MPI_Iprobe(MPI_ANY_SOURCE, 0, MPI_COMM_WORLD, &(int){0}, MPI_STATUS_IGNORE);
  }
}

void align_ranks(void) {
  static unsigned long turn;
  if (!seats) {
    MPI_Barrier(MPI_COMM_WORLD);
    return;
  }
  atomic_store_explicit(&seats[rank].arrived.turn, ++turn, memory_order_release);
  for (int other = 0; other < ranks; other++) await_turn(&seats[other].arrived, turn);
}

void keep_largest(double *figures, int count) {
  /* A rank can be one call ahead of another, but not two. */
  static int side;
  if (!seats) {
    MPI_Allreduce(MPI_IN_PLACE, figures, count, MPI_DOUBLE, MPI_MAX, MPI_COMM_WORLD);
    return;
  }
  memcpy(seats[rank].figures[side ^= 1], figures, count * sizeof *figures);
  align_ranks();
  for (int other = 0; other < ranks; other++)
    for (int i = 0; i < count; i++)
      if (seats[other].figures[side][i] > figures[i]) figures[i] = seats[other].figures[side][i];
}

const char *next_order(void) {
  static char order[ORDER_BYTES];
  if (rank == 0) puts("ready"), fflush(stdout);
  if (rank == 0 && !fgets(order, sizeof order, stdin)) *order = 0;
  if (!seats) {
    MPI_Request request;
    MPI_Ibcast(order, sizeof order, MPI_CHAR, 0, MPI_COMM_WORLD, &request);
    for (int done; MPI_Test(&request, &done, MPI_STATUS_IGNORE), !done;) usleep(2000);
  } else if (rank == 0) {
    memcpy(seats->order, order, sizeof order);
    for (int other = 1; other < ranks; other++) sem_post(&seats[other].ordered);
  } else {
    while (sem_wait(&seats[rank].ordered)) continue;
    memcpy(order, seats->order, sizeof order);
  }
  /* Waking takes a while, which must not be part of the first call. */
  align_ranks();
  return *order ? order : NULL;
}

static int is_pair(void) { return seats && ranks == 2 && !crowded; }

/* Hands one line to rank 1, which hands another back. As in a message queue, each has one writer. */
static inline void volley(int line) {
  static unsigned long turn;
  turn++;
  if (rank == 1) await_turn(&seats[0].volleys[line], turn);
  atomic_store_explicit(&seats[rank].volleys[line].turn, turn, memory_order_release);
  if (rank == 0) await_turn(&seats[1].volleys[line], turn);
}

double hand_off_us(void) {
  enum { VOLLEYS = 16 };
  double took[LINES];
  if (!is_pair()) return 0;
  for (int line = 0; line < LINES; line++) {
    volley(line);
    double start = now_us();
    for (int i = 0; i < VOLLEYS; i++) volley(line);
    took[line] = (now_us() - start) / (2 * VOLLEYS);
  }
  return median(took, LINES);
}

int is_far(double hand_off) { return hand_off > FAR_US; }

void report(const char *name, long bytes, double figure, double hand_off) {
  if (rank != 0) return;
  const char *placement = is_far(hand_off) ? "far" : "near";
  if (!hand_off) placement = crowded ? "crowded" : one_node ? "any" : "nodes";
  printf("result %s %ld %s %.6g %.4g\n", name, bytes, placement, figure, hand_off);
  fflush(stdout);
}

void measure(const char *name, long bytes, sample_fn *sample, int most_repeats) {
  static double figures[2][MOST_SAMPLES], hand_offs[2][MOST_SAMPLES];
  const double sample_us = is_pair() ? 200 : 1000;
  int kept[2] = {0, 0}, repeats = 1;

  /* The first call makes connections and touches pages. Finding the length of a sample warms the path up. */
  sample(repeats);
  for (; repeats < most_repeats && bytes < ONE_CALL_BYTES; repeats *= 2) {
    double took = -now_us();
    sample(repeats);
    took += now_us();
    keep_largest(&took, 1);
    if (took > sample_us) break;
  }

  double start = now_us(), before = hand_off_us();
  for (double more = 1; more; keep_largest(&more, 1)) {
    double figure = sample(repeats), after = hand_off_us(), spent = now_us() - start;
    int far = is_far(after);
    if (far == is_far(before) && rank == 0) {
      figures[far][kept[far]] = figure;
      hand_offs[far][kept[far]++] = (before + after) / 2;
    }
    before = after;
    int total = kept[0] + kept[1], enough = spent > OVERTIME * budget_us ? 1 : FEWEST_SAMPLES;
    more = rank == 0 && (total < enough || (total < MOST_SAMPLES && spent < budget_us));
  }

  for (int far = 0; far < 2; far++)
    if (kept[far]) report(name, bytes, median(figures[far], kept[far]), median(hand_offs[far], kept[far]));
}
