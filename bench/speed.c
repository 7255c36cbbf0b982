/* Times MPI calls on host memory. It builds on any MPI: mpicc -O3 bench/speed.c
 *
 *   speed [-t MS] [-f US] [CASE...] [BYTES...]
 *
 * -t is the time for each case and size, and -f the hand-off time above which two cores count as far.
 * Buffers come from malloc. Each is written before every call and checked after it, as in a program. */
#define _GNU_SOURCE
#include "sampler.h"

#include <ctype.h>
#include <string.h>

#define WORLD MPI_COMM_WORLD
#define LENGTH(array) (int)(sizeof(array) / sizeof *(array))

/* Up to this size, calls are timed back to back, with their writing and checking. Above it, each call is
 * timed alone, which costs a reading of the clock but leaves the writing and checking out. */
enum { BACK_TO_BACK_BYTES = 256, MOST_TIMED_ALONE = 64, WINDOW = 48 };

static double *out, *in;
static int count; /* doubles in a message, or in the block for one rank */
static int stamp; /* differs from call to call, so that stale data is wrong data */
static int partner;
static MPI_Datatype vector;

static double first_value(int source) { return 16.0 * stamp + source; }

static inline void fill(double *data, int length, double first) {
  for (int i = 0; i < length; i++) data[i] = first + i;
}

static inline void expect(const double *data, int length, double first, int step) {
  /* Comparing bits, with no early exit, lets the loop be vectorised. */
  unsigned long wrong = 0;
  for (int i = 0; i < length; i++) {
    union {
      double value;
      unsigned long bits;
    } got = {data[i]}, wanted = {first + i * step};
    wrong |= got.bits ^ wanted.bits;
  }
  if (wrong) fail("wrong data arrived");
}

static void nothing(void) {}
static void write_word(void) { fill(out, 1, first_value(rank)); }
static void check_word(void) { expect(in, 1, first_value(partner), 1); }
static void write_one(void) { fill(out, count, first_value(rank)); }
static void check_one(void) { expect(in, count, first_value(partner), 1); }

static inline void round_trip(int items, MPI_Datatype type) {
  if (rank < partner) MPI_Send(out, items, type, partner, 0, WORLD);
  MPI_Recv(in, items, type, partner, 0, WORLD, MPI_STATUS_IGNORE);
  if (rank > partner) MPI_Send(out, items, type, partner, 0, WORLD);
}

static void call_send(void) { round_trip(count, MPI_DOUBLE); }

static inline void exchange(int messages) {
  MPI_Request requests[2 * WINDOW];
  MPI_Status *volatile ignored = MPI_STATUSES_IGNORE; /* hides MPICH's constant from -Wstringop-overflow */
  for (int i = 0; i < messages; i++)
    MPI_Irecv(in + i * count, count, MPI_DOUBLE, partner, i, WORLD, &requests[i]);
  for (int i = 0; i < messages; i++)
    MPI_Isend(out + i * count, count, MPI_DOUBLE, partner, i, WORLD, &requests[messages + i]);
  MPI_Waitall(2 * messages, requests, ignored);
}

static void call_exchange(void) { exchange(1); }

static void write_window(void) { fill(out, WINDOW * count, first_value(rank)); }
static void call_window(void) { exchange(WINDOW); }
static void check_window(void) { expect(in, WINDOW * count, first_value(partner), 1); }

static void call_sendrecv(void) {
  MPI_Sendrecv(out, count, MPI_DOUBLE, partner, 0, in, count, MPI_DOUBLE, partner, 0, WORLD,
               MPI_STATUS_IGNORE);
}

/* A vector takes `block` doubles and skips as many, like a face of a grid or a field of an array. */
static int block;

static void write_vector(void) { fill(out, 2 * count, first_value(rank)); }
static void call_vector(void) { round_trip(1, vector); }

static void check_vector(void) {
  for (int at = 0; at < count / block * 2 * block; at += 2 * block) {
    double first = first_value(partner) + at;
    if (in[at] != first || in[at + block - 1] != first + block - 1 || in[at + block] != 0)
      fail("wrong data arrived");
  }
}

static void call_allreduce(void) { MPI_Allreduce(out, in, count, MPI_DOUBLE, MPI_SUM, WORLD); }
static void check_allreduce(void) {
  expect(in, count, ranks * first_value(0) + ranks * (ranks - 1) / 2, ranks);
}

/* The root moves on each time. Else it would run ahead, and the time would be a rate. */
static int root;

static void write_bcast(void) {
  root = root + 1 == ranks ? 0 : root + 1;
  if (rank == root) write_one();
}

static void call_bcast(void) { MPI_Bcast(rank == root ? out : in, count, MPI_DOUBLE, root, WORLD); }

static void check_bcast(void) {
  if (rank != root) expect(in, count, first_value(root), 1);
}

static inline void check_blocks(int skipped) {
  for (int from = 0; from < ranks; from++) expect(in + from * count, count, first_value(from) + skipped, 1);
}

static void call_allgather(void) { MPI_Allgather(out, count, MPI_DOUBLE, in, count, MPI_DOUBLE, WORLD); }
static void check_allgather(void) { check_blocks(0); }

static void write_alltoall(void) { fill(out, ranks * count, first_value(rank)); }
static void call_alltoall(void) { MPI_Alltoall(out, count, MPI_DOUBLE, in, count, MPI_DOUBLE, WORLD); }
static void check_alltoall(void) { check_blocks(rank * count); }

static void call_barrier(void) { MPI_Barrier(WORLD); }

static void call_split(void) {
  MPI_Comm reversed;
  int new_rank;
  MPI_Comm_split(WORLD, 0, -rank, &reversed);
  MPI_Comm_rank(reversed, &new_rank);
  if (new_rank != ranks - 1 - rank) fail("a split gave the wrong rank");
  MPI_Comm_free(&reversed);
}

/* Each rank accesses its partner's window inside one long epoch, and flushes after every access. The partner
 * does the same, so it is inside the library too. The window starts as `fill(_, count, 0)`. */
static MPI_Win win;
static double additions;

static void call_put(void) {
  MPI_Put(out, count, MPI_DOUBLE, partner, 0, count, MPI_DOUBLE, win);
  MPI_Win_flush(partner, win);
}

static void call_get(void) {
  MPI_Get(in, count, MPI_DOUBLE, partner, 0, count, MPI_DOUBLE, win);
  MPI_Win_flush(partner, win);
}

static void write_get(void) { fill(in, count, -1); }
static void check_get(void) { expect(in, count, 0, 1); }

static void write_addend(void) {
  additions++;
  for (int i = 0; i < count; i++) out[i] = 1;
}

static void call_accumulate(void) {
  MPI_Accumulate(out, count, MPI_DOUBLE, partner, 0, count, MPI_DOUBLE, MPI_SUM, win);
  MPI_Win_flush(partner, win);
}

static void call_fetch_add(void) {
  MPI_Fetch_and_op(out, in, MPI_DOUBLE, partner, 0, MPI_SUM, win);
  MPI_Win_flush(partner, win);
}

static void check_fetch_add(void) { expect(in, 1, additions - 1, 1); }

enum { NO_WINDOW, ALLOCATED, CREATED };

static double *open_window(int kind, long bytes) {
  double *own;
  if (kind == ALLOCATED) MPI_Win_allocate(bytes, 1, MPI_INFO_NULL, WORLD, &own, &win);
  else if ((own = malloc(bytes))) MPI_Win_create(own, bytes, 1, MPI_INFO_NULL, WORLD, &win);
  else fail("out of memory");
  fill(own, count, additions = 0);
  MPI_Win_lock_all(0, win);
  MPI_Win_sync(win);
  MPI_Barrier(WORLD);
  return own;
}

/* The target is checked only here, since it would need a message after each access to know of it. */
static void close_window(int kind, double *own, int was_put) {
  MPI_Barrier(WORLD);
  MPI_Win_sync(win);
  expect(own, count, was_put ? first_value(partner) : additions, 1);
  MPI_Win_unlock_all(win);
  MPI_Win_free(&win);
  if (kind == CREATED) free(own);
}

/* The ranks' blocks take turns in a file under TMPDIR, as the columns of a distributed matrix do. The file
 * is rewritten in place and never flushed, so the time is the library's and the page cache's. */
static MPI_File file;
static int descriptor;

static void open_file(void) {
  char path[4096];
  MPI_Datatype blocks, tile;
  snprintf(path, sizeof path, "%s/speed-XXXXXX", getenv("TMPDIR") ?: "/tmp");
  if (rank == 0) close(mkstemp(path));
  MPI_Bcast(path, sizeof path, MPI_CHAR, 0, WORLD);
  if (MPI_File_open(WORLD, path, MPI_MODE_RDWR | MPI_MODE_DELETE_ON_CLOSE, MPI_INFO_NULL, &file))
    fail("cannot open a file in TMPDIR");
  MPI_File_set_errhandler(file, MPI_ERRORS_ARE_FATAL);
  descriptor = open(path, O_RDONLY);
  MPI_Type_vector(count / block, block, ranks * block, MPI_DOUBLE, &blocks);
  MPI_Type_create_resized(blocks, 0, ranks * count * sizeof(double), &tile);
  MPI_Type_commit(&tile);
  MPI_File_set_view(file, rank * block * sizeof(double), MPI_DOUBLE, tile, "native", MPI_INFO_NULL);
  MPI_Type_free(&blocks), MPI_Type_free(&tile);
}

static void call_file(void) {
  MPI_File_write_at_all(file, 0, out, count / block * block, MPI_DOUBLE, MPI_STATUS_IGNORE);
}

static void check_file(void) {
  long length = count / block * block, bytes = ranks * length * sizeof(double);
  align_ranks();
  if (pread(descriptor, in, bytes, 0) != bytes) fail("the file is too short");
  for (long at = 0; at < length; at += block)
    expect(in + ranks * at + rank * block, block, first_value(rank) + at, 1);
  align_ranks();
}

enum { ALL_SIZES = -1 };

static const struct benchmark {
  const char *name;
  void (*write)(void), (*call)(void), (*check)(void);
  long bytes;   /* its one size, or ALL_SIZES */
  int messages; /* how many the buffers hold, or 0 for one to each rank */
  int paired;   /* ranks talk in pairs */
  int one_way;  /* report half of the time */
  int block;
  int window;
} benchmarks[] = {
    {"latency", write_word, call_send, check_word, 8, .messages = 1, .paired = 1, .one_way = 1},
    {"rate", write_window, call_window, check_window, 16, .messages = WINDOW, .paired = 1},
    {"send", write_one, call_send, check_one, ALL_SIZES, .messages = 1, .paired = 1},
    {"exchange", write_one, call_exchange, check_one, ALL_SIZES, .messages = 1, .paired = 1},
    {"sendrecv", write_one, call_sendrecv, check_one, ALL_SIZES, .messages = 1, .paired = 1},
    {"strided", write_vector, call_vector, check_vector, ALL_SIZES, .messages = 2, .paired = 1, .block = 1},
    {"blocks", write_vector, call_vector, check_vector, ALL_SIZES, .messages = 2, .paired = 1, .block = 11},
    {"allreduce", write_one, call_allreduce, check_allreduce, ALL_SIZES, .messages = 1},
    {"bcast", write_bcast, call_bcast, check_bcast, ALL_SIZES, .messages = 1},
    {"allgather", write_one, call_allgather, check_allgather, ALL_SIZES, .messages = 0},
    {"alltoall", write_alltoall, call_alltoall, check_alltoall, ALL_SIZES, .messages = 0},
    {"file", write_one, call_file, check_file, ALL_SIZES, .messages = 0, .block = 1},
    {"file-rows", write_one, call_file, check_file, ALL_SIZES, .messages = 0, .block = 132},
    {"barrier", nothing, call_barrier, nothing, 0, .messages = 1},
    {"split", nothing, call_split, nothing, 0, .messages = 1},
    {"put", write_one, call_put, nothing, ALL_SIZES, 1, .paired = 1, .window = ALLOCATED},
    {"get", write_get, call_get, check_get, ALL_SIZES, 1, .paired = 1, .window = ALLOCATED},
    {"acc", write_addend, call_accumulate, nothing, ALL_SIZES, 1, .paired = 1, .window = ALLOCATED},
    {"fetch", write_addend, call_fetch_add, check_fetch_add, 8, 1, .paired = 1, .window = ALLOCATED},
    {"put-own", write_one, call_put, nothing, ALL_SIZES, 1, .paired = 1, .window = CREATED},
    {"get-own", write_get, call_get, check_get, ALL_SIZES, 1, .paired = 1, .window = CREATED},
    {"acc-own", write_addend, call_accumulate, nothing, ALL_SIZES, 1, .paired = 1, .window = CREATED},
    {"fetch-own", write_addend, call_fetch_add, check_fetch_add, 8, 1, .paired = 1, .window = CREATED},
};

static const long all_sizes[] = {8, 88, 1056, 5632, 23056, 88000, 360008, 1408000, 5632000, 16777200};

static const struct benchmark *current;

static inline double time_loop(int repeats, void write(void), void call(void), void check(void)) {
  align_ranks();
  double took = -now_us();
  for (int i = 0; i < repeats; i++) {
    stamp++;
    write();
    call();
    check();
  }
  took += now_us();
  MPI_Allreduce(MPI_IN_PLACE, &took, 1, MPI_DOUBLE, MPI_MAX, WORLD);
  return took / repeats;
}

static double back_to_back(int repeats) {
  return time_loop(repeats, current->write, current->call, current->check);
}

/* Latency is compared with a bare hand-off, so its loop is compiled with no indirect call. */
static double one_way(int repeats) { return time_loop(repeats, write_word, call_send, check_word) / 2; }

static double one_by_one(int repeats) {
  double took[MOST_TIMED_ALONE];
  for (int i = 0; i < repeats; i++) {
    stamp++;
    current->write();
    align_ranks();
    double start = now_us();
    current->call();
    took[i] = now_us() - start;
    /* The partner's access may need this rank in the library. */
    if (current->window) MPI_Barrier(WORLD);
    current->check();
  }
  MPI_Allreduce(MPI_IN_PLACE, took, repeats, MPI_DOUBLE, MPI_MAX, WORLD);
  return median(took, repeats);
}

static void run(const struct benchmark *benchmark, long bytes) {
  current = benchmark;
  block = benchmark->block;
  count = bytes / sizeof(double);
  if (count < block || (benchmark->paired && ranks % 2)) return;

  size_t room = (benchmark->messages ? benchmark->messages : ranks) * bytes + 1;
  out = malloc(room), in = malloc(room);
  if (!out || !in) fail("out of memory");
  memset(in, 0, room);
  if (block) {
    MPI_Type_vector(count / block, block, 2 * block, MPI_DOUBLE, &vector);
    MPI_Type_commit(&vector);
  }
  double *own = benchmark->window ? open_window(benchmark->window, bytes) : NULL;
  if (benchmark->call == call_file) open_file();
  sample_fn *looped = benchmark->one_way ? one_way : back_to_back;
  if (bytes <= BACK_TO_BACK_BYTES) measure(benchmark->name, bytes, looped, 4, 1 << 12);
  else measure(benchmark->name, bytes, one_by_one, 1, MOST_TIMED_ALONE);
  if (own) close_window(benchmark->window, own, benchmark->call == call_put);
  if (block) MPI_Type_free(&vector);
  if (benchmark->call == call_file) close(descriptor), MPI_File_close(&file);
  free(out), free(in);
}

static void usage(const char *argument) {
  if (rank == 0) {
    fprintf(stderr, "speed: cannot use '%s'\nusage: speed [-t MS] [-f US] [CASE...] [BYTES...]\n", argument);
    fprintf(stderr, "BYTES is a multiple of 8, at most 2^28. CASE is one of:");
    for (int i = 0; i < LENGTH(benchmarks); i++) fprintf(stderr, " %s", benchmarks[i].name);
    fprintf(stderr, "\n");
  }
  MPI_Finalize();
  exit(2);
}

static double number(const char *text) {
  char *end;
  double value = strtod(text, &end);
  if (*end || !(value > 0 && value <= 1 << 28)) usage(text);
  return value;
}

int main(int argc, char **argv) {
  MPI_Init(&argc, &argv);
  open_sampler();
  partner = rank ^ 1;

  long sizes[argc];
  int given_sizes = 0;
  unsigned chosen = 0;
  for (int i = 1; i < argc; i++) {
    int named = 0;
    while (named < LENGTH(benchmarks) && strcasecmp(argv[i], benchmarks[named].name)) named++;
    if (named < LENGTH(benchmarks)) chosen |= 1u << named;
    else if (!strcmp(argv[i], "-t") && i + 1 < argc) budget_us = 1e3 * number(argv[++i]);
    else if (!strcmp(argv[i], "-f") && i + 1 < argc) far_us = number(argv[++i]);
    else if ((sizes[given_sizes++] = number(argv[i])) % 8 || !isdigit(*argv[i])) usage(argv[i]);
  }

  if (rank == 0)
    printf("%-10s %9s %-5s %12s %9s %8s\n", "# case", "bytes", "cores", "us", "hand-off", "samples");
  for (int i = 0; i < LENGTH(benchmarks); i++) {
    const struct benchmark *benchmark = &benchmarks[i];
    if (chosen && !(chosen >> i & 1)) continue;
    if (benchmark->bytes != ALL_SIZES) run(benchmark, benchmark->bytes);
    else if (given_sizes)
      for (int size = 0; size < given_sizes; size++) run(benchmark, sizes[size]);
    else
      for (int size = 0; size < LENGTH(all_sizes); size++) run(benchmark, all_sizes[size]);
  }
  MPI_Finalize();
  return 0;
}
