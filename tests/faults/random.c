/* usage: random SEED SECONDS [MICROSECONDS]
 *
 * A random MPI program, checked against a model: messages, collectives, new communicators and one-sided
 * accesses, with random types, sizes and delays. Nonblocking operations stay open across later steps. Memory
 * must stay flat. With a third argument each rank is killed at a random moment within that time. */
#include "model.h"

#include <dirent.h>
#include <malloc.h>
#include <signal.h>
#include <time.h>

enum { COMMS = 4, OPEN = 3, MESSAGES = 48, SLOT = 6000, STEPS_PER_ROUND = 16 };

static long step;

/* An operation, and what it must leave in `got`. */
typedef struct {
  MPI_Request request;
  Array given, got, wanted;
  const char *name;
  long step;
  /* Collectives read these for as long as they run. */
  int *lists;
} Task;

static void verify(Task *task) {
  if (task->got.memory && memcmp(task->got.memory, task->wanted.memory, task->got.bytes))
    FAIL("%s of step %ld gave wrong data", task->name, task->step);
  free(task->given.memory), free(task->got.memory), free(task->wanted.memory), free(task->lists);
  *task = (Task){.request = MPI_REQUEST_NULL};
}

static void finish(Task *task) {
  for (int done = roll_own(4); !done;) MPI_Test(&task->request, &done, MPI_STATUS_IGNORE);
  MPI_Wait(&task->request, MPI_STATUS_IGNORE);
  verify(task);
}

static Task task_of(const char *name, Element element, int is_plain, long given, long got) {
  Task task = {MPI_REQUEST_NULL, .name = name, .step = step};
  task.given = array_of(element, is_plain ? 1 : roll_stride(), given);
  task.got = array_of(element, is_plain ? 1 : roll_stride(), got), task.wanted = array_like(task.got);
  return task;
}

/* The ranks' communicators differ, so nothing that depends on them may roll the shared dice. */
static MPI_Comm comms[COMMS];
static Task open_tasks[OPEN];

static void finish_all(void) {
  for (int i = 0; i < OPEN; i++) finish(&open_tasks[i]);
}

static void messages(MPI_Comm comm, int me, int size) {
  int count = 1 + roll(roll(4) ? 6 : MESSAGES), is_backwards = roll(2), sent = 0, awaited = 0;
  struct {
    int from, count, tag;
    Element element;
  } inbox[MESSAGES];
  Task sends[MESSAGES], receives[MESSAGES];
  for (int i = 0; i < count; i++) {
    int from = roll(1000) % size, to = roll(1000) % size, items = roll_count(2000000 / count);
    int tag = (step * MESSAGES + i) % 32000;
    Element element = roll(ELEMENTS);
    if (to == me) inbox[awaited].from = from, inbox[awaited].count = items, inbox[awaited].tag = tag;
    if (to == me) inbox[awaited++].element = element;
    if (from != me) continue;
    Task *task = &sends[sent++];
    *task = task_of("a send", element, 0, items, 0);
    put_items(task->given, 0, items, tag);
    (roll_own(4) ? MPI_Isend : MPI_Issend)(task->given.memory, items, task->given.type, to, tag, comm,
                                           &task->request);
    dawdle();
  }
  for (int n = 0; n < awaited; n++) {
    int i = is_backwards ? awaited - 1 - n : n, room = inbox[i].count + roll_own(2), got;
    int from = roll_own(4) ? inbox[i].from : MPI_ANY_SOURCE;
    /* In order, a named sender's next message is the right one. */
    int tag = is_backwards || from == MPI_ANY_SOURCE || roll_own(3) ? inbox[i].tag : MPI_ANY_TAG;
    Task *task = &receives[n];
    MPI_Status status;
    MPI_Message message;
    *task = task_of("a receive", inbox[i].element, 0, 0, room);
    put_items(task->wanted, 0, inbox[i].count, inbox[i].tag);
    switch (roll_own(4)) {
    case 0:
      MPI_Recv(task->got.memory, room, task->got.type, from, tag, comm, &status);
      break;
    case 1:
      MPI_Mprobe(from, tag, comm, &message, &status);
      MPI_Imrecv(task->got.memory, room, task->got.type, &message, &task->request);
      break;
    default:
      MPI_Irecv(task->got.memory, room, task->got.type, from, tag, comm, &task->request);
      continue;
    }
    MPI_Get_count(&status, task->got.type, &got);
    CHECK(got == inbox[i].count && status.MPI_SOURCE == inbox[i].from && status.MPI_TAG == inbox[i].tag);
  }
  dawdle();
  while (awaited) finish(&receives[--awaited]);
  while (sent) finish(&sends[--sent]);
}

/* Starts a collective in its blocking form, or its nonblocking one. */
#define START(blocking, nonblocking, ...)                                                                    \
  (task.name = #blocking,                                                                                    \
   is_blocking ? blocking(__VA_ARGS__, comm) : nonblocking(__VA_ARGS__, comm, &task.request))

/* The length of the block from one rank to another. */
static int block(int count, int is_even, int from, int to) {
  return is_even ? count : count * ((from + 2 * to) % 4) / 3;
}

static Task movement(MPI_Comm comm, int me, int size, int is_blocking) {
  enum { BCAST, GATHER, SCATTER, ALLGATHER, ALLTOALL, KINDS };
  int kind = roll(KINDS), root = roll(1000) % size,
      count = roll_count(kind == BCAST ? 400000 : 1000000 / ranks);
  int is_even = roll(2) || kind == BCAST, is_personal = kind == SCATTER || kind == ALLTOALL;
  Task task = task_of("", roll(ELEMENTS), 0, (long)count * (is_personal ? size : 1),
                      (long)count * (kind == BCAST ? 1 : size));
  int *given = task.lists = calloc(3 * size, sizeof(int)), *got = given + size, *starts = got + size;
  for (int other = 0; other < size; other++) {
    int to = is_personal ? other : 0, as = is_personal ? me : 0, is_single = kind == BCAST || kind == SCATTER;
    starts[other] = other * count;
    given[other] = block(count, is_even, me, to), got[other] = block(count, is_even, other, as);
    if (other == to) put_items(task.given, starts[to], given[to], step + me * size + to);
    if (is_single ? other == root : kind != GATHER || me == root)
      put_items(task.wanted, is_single ? 0 : starts[other], got[other], step + other * size + as);
  }
  void *out = task.given.memory, *in = task.got.memory;
  MPI_Datatype out_type = task.given.type, in_type = task.got.type;
  if (kind == BCAST && me == root) memcpy(in, task.wanted.memory, task.got.bytes);
  switch (kind + KINDS * !is_even) {
  case BCAST:
    START(MPI_Bcast, MPI_Ibcast, in, count, in_type, root);
    break;
  case GATHER:
    START(MPI_Gather, MPI_Igather, out, count, out_type, in, count, in_type, root);
    break;
  case SCATTER:
    START(MPI_Scatter, MPI_Iscatter, out, count, out_type, in, count, in_type, root);
    break;
  case ALLGATHER:
    START(MPI_Allgather, MPI_Iallgather, out, count, out_type, in, count, in_type);
    break;
  case ALLTOALL:
    START(MPI_Alltoall, MPI_Ialltoall, out, count, out_type, in, count, in_type);
    break;
  case KINDS + GATHER:
    START(MPI_Gatherv, MPI_Igatherv, out, *given, out_type, in, got, starts, in_type, root);
    break;
  case KINDS + SCATTER:
    START(MPI_Scatterv, MPI_Iscatterv, out, given, starts, out_type, in, got[root], in_type, root);
    break;
  case KINDS + ALLGATHER:
    START(MPI_Allgatherv, MPI_Iallgatherv, out, *given, out_type, in, got, starts, in_type);
    break;
  default:
    START(MPI_Alltoallv, MPI_Ialltoallv, out, given, starts, out_type, in, got, starts, in_type);
  }
  return task;
}

/* Associative, and not commutative: the left operand wins. */
static MPI_Op first;
static void keep_first(void *in, void *in_out, int *count, MPI_Datatype *type) {
  int width;
  MPI_Type_size(*type, &width);
  memcpy(in_out, in, (size_t)*count * width);
}

static Task reduction(MPI_Comm comm, int me, int size, int is_blocking) {
  enum { REDUCE, ALLREDUCE, SCAN, SCATTER, KINDS };
  int kind = roll(KINDS), root = roll(1000) % size,
      count = roll_count(kind == SCATTER ? 400000 / ranks : 200000);
  MPI_Op op = (MPI_Op[]){MPI_SUM, MPI_SUM, MPI_MAX, first}[roll(4)];
  long total = kind == SCATTER ? (long)count * size : count, start = kind == SCATTER ? (long)count * me : 0;
  Task task = task_of("", roll(ELEMENTS), 1, total, count);
  int is_in_place = roll(3) == 0 && (kind == ALLREDUCE || kind == SCAN || (kind == REDUCE && me == root));
  put_items(is_in_place ? task.got : task.given, 0, total, step + me);
  for (long i = 0; i < count && (kind != REDUCE || me == root); i++) {
    unsigned long sum = item(step, start + i);
    for (int other = 1; other < (kind == SCAN ? me + 1 : size) && op != first; other++) {
      unsigned long term = item(step + other, start + i);
      sum = op == MPI_SUM ? sum + term : sum > term ? sum : term;
    }
    put(task.wanted, i, sum);
  }
  void *out = is_in_place ? MPI_IN_PLACE : task.given.memory, *in = task.got.memory;
  switch (kind) {
  case REDUCE:
    START(MPI_Reduce, MPI_Ireduce, out, in, count, task.got.type, op, root);
    break;
  case ALLREDUCE:
    START(MPI_Allreduce, MPI_Iallreduce, out, in, count, task.got.type, op);
    break;
  case SCAN:
    START(MPI_Scan, MPI_Iscan, out, in, count, task.got.type, op);
    break;
  default:
    START(MPI_Reduce_scatter_block, MPI_Ireduce_scatter_block, out, in, count, task.got.type, op);
  }
  return task;
}

static void replace_a_communicator(void) {
  int slot = 1 + roll(COMMS - 1), colours = 1 + roll(3), is_copy = roll(3) == 0;
  MPI_Comm parent = comms[roll(slot)], old = comms[slot];
  if (is_copy) MPI_Comm_dup(parent, &comms[slot]);
  else MPI_Comm_split(parent, roll_own(colours), roll_own(100), &comms[slot]);
  /* Its open operations must still complete. */
  MPI_Comm_free(&old);
}

/* Each rank's part has a counter, and then a slot for each origin. */
static struct {
  MPI_Win win;
  long *base, *own, count;
} window;

static void open_window(void) {
  MPI_Aint bytes = (1 + (long)SLOT * ranks) * sizeof(long);
  window.own = roll(2) ? window.base = malloc(bytes) : NULL;
  if (window.own) MPI_Win_create(window.own, bytes, sizeof(long), MPI_INFO_NULL, MPI_COMM_WORLD, &window.win);
  else MPI_Win_allocate(bytes, sizeof(long), MPI_INFO_NULL, MPI_COMM_WORLD, &window.base, &window.win);
  window.count = *window.base = 0;
  MPI_Barrier(MPI_COMM_WORLD);
}

static void close_window(void) {
  long count;
  MPI_Barrier(MPI_COMM_WORLD);
  MPI_Win_lock(MPI_LOCK_SHARED, rank, 0, window.win);
  MPI_Get(&count, 1, MPI_LONG, rank, 0, 1, MPI_LONG, window.win);
  MPI_Win_unlock(rank, window.win);
  CHECK_EQ(count, window.count);
  MPI_Win_free(&window.win), free(window.own);
}

/* Each rank puts data in its slot at some target, adds the same again, and reads the sum back. */
static void accesses(void) {
  int target = (rank + roll(ranks)) % ranks, count = roll_count(SLOT / 2), lock = roll(3);
  MPI_Datatype far = types[LONGS][1 + roll(2)];
  MPI_Aint slot = 1 + (long)SLOT * rank;
  Task task = task_of("one-sided access", LONGS, 0, count, count);
  long one = 1, before;
  put_items(task.given, 0, count, step + rank);
  for (long i = 0; i < count; i++) put(task.wanted, i, 2 * item(step + rank, i));
  if (lock == 0) MPI_Win_lock_all(0, window.win);
  else MPI_Win_lock(lock == 1 ? MPI_LOCK_SHARED : MPI_LOCK_EXCLUSIVE, target, 0, window.win);
  MPI_Put(task.given.memory, count, task.given.type, target, slot, count, far, window.win);
  MPI_Fetch_and_op(&one, &before, MPI_LONG, target, 0, MPI_SUM, window.win);
  MPI_Win_flush(target, window.win), dawdle();
  MPI_Accumulate(task.given.memory, count, task.given.type, target, slot, count, far, MPI_SUM, window.win);
  MPI_Win_flush(target, window.win);
  MPI_Get(task.got.memory, count, task.got.type, target, slot, count, far, window.win);
  if (lock == 0) MPI_Win_unlock_all(window.win);
  else MPI_Win_unlock(target, window.win);
  window.count++;
  verify(&task);
}

static void take_a_step(void) {
  MPI_Comm comm = comms[roll(COMMS)];
  int me, size, choice = roll(100), is_blocking = roll(2);
  MPI_Comm_rank(comm, &me), MPI_Comm_size(comm, &size);
  dawdle();
  if (choice < 30) messages(comm, me, size);
  else if (choice < 80) {
    Task task = (choice < 58 ? movement : reduction)(comm, me, size, is_blocking),
         *slot = &open_tasks[roll(OPEN)];
    finish(slot), *slot = task;
  } else if (choice < 84) MPI_Barrier(comm);
  else if (choice < 88) replace_a_communicator();
  else if (choice < 99) accesses();
  else close_window(), open_window();
}

enum { HEAP, RESIDENT, DESCRIPTORS, MEASURES };

static void measure(long *peaks) {
  long now[MEASURES] = {0};
  FILE *pages = fopen("/proc/self/statm", "r");
  DIR *descriptors = opendir("/proc/self/fd");
  malloc_trim(0);
  struct mallinfo2 heap = mallinfo2();
  CHECK(pages && descriptors && fscanf(pages, "%*d %ld", &now[RESIDENT]) == 1);
  now[HEAP] = (heap.uordblks + heap.hblkhd) >> 10, now[RESIDENT] *= sysconf(_SC_PAGESIZE) >> 10;
  while (readdir(descriptors)) now[DESCRIPTORS]++;
  fclose(pages), closedir(descriptors);
  for (int i = 0; i < MEASURES; i++) peaks[i] = now[i] > peaks[i] ? now[i] : peaks[i];
}

static void die_within(long microseconds) {
  struct timespec now;
  timer_t timer;
  clock_gettime(CLOCK_MONOTONIC, &now);
  long delay = 1 + (now.tv_nsec + 7919L * getpid()) % microseconds;
  timer_create(CLOCK_MONOTONIC, &(struct sigevent){.sigev_notify = SIGEV_SIGNAL, .sigev_signo = SIGKILL},
               &timer);
  timer_settime(timer, 0, &(struct itimerspec){.it_value = {delay / 1000000, delay % 1000000 * 1000}}, NULL);
}

int main(int argc, char **argv) {
  long peaks[2][MEASURES] = {0};
  CHECK(argc >= 3);
  if (argc > 3) die_within(atol(argv[3]));
  MPI_Init(NULL, NULL);
  MPI_Comm_rank(MPI_COMM_WORLD, &rank), MPI_Comm_size(MPI_COMM_WORLD, &ranks);
  shared_dice = strtoull(argv[1], NULL, 10), own_dice = shared_dice * 1000003 + rank + 1;
  make_types(), MPI_Op_create(keep_first, 0, &first), open_window();
  for (int i = 0; i < COMMS; i++) MPI_Comm_dup(MPI_COMM_WORLD, &comms[i]);
  for (int i = 0; i < OPEN; i++) open_tasks[i].request = MPI_REQUEST_NULL;

  double start = MPI_Wtime();
  for (double done = 0; done < 1;) {
    for (int i = 0; i < STEPS_PER_ROUND; i++, step++) take_a_step();
    finish_all();
    /* Now and then a rank is so late that the others look for a deadlock. */
    if (roll(300 * ranks) == rank && atof(argv[2]) > 100) sleep(4);
    /* The first third gives caches and rings the time to fill. */
    measure(peaks[done > 1 / 3.0]);
    done = (MPI_Wtime() - start) / atof(argv[2]);
    MPI_Bcast(&done, 1, MPI_DOUBLE, 0, MPI_COMM_WORLD);
  }
  close_window();
  MPI_Allreduce(MPI_IN_PLACE, peaks, 2 * MEASURES, MPI_LONG, MPI_MAX, MPI_COMM_WORLD);
  MPI_Finalize();
  if (rank == 0)
    printf("%ld steps; peaks in the first third and after: heap %ld and %ld KiB, resident %ld and %ld KiB, "
           "%ld and %ld descriptors\n",
           step, peaks[0][HEAP], peaks[1][HEAP], peaks[0][RESIDENT], peaks[1][RESIDENT],
           peaks[0][DESCRIPTORS], peaks[1][DESCRIPTORS]);
  /* In a run too short to fill them, caches may grow by this much. */
  long slack = step < 3000 ? 32 << 10 : 4 << 10;
  CHECK(peaks[1][HEAP] <= peaks[0][HEAP] + slack && peaks[1][RESIDENT] <= peaks[0][RESIDENT] + 2 * slack);
  CHECK(peaks[1][DESCRIPTORS] <= peaks[0][DESCRIPTORS] + 4 * ranks);
  return 0;
}
