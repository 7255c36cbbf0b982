/* Making and freeing communicators, windows and types, and asking about them. */
#include "calls.h"

enum { RUNS = 1000, QUERIES = 100, WINDOW_BYTES = 64 << 10 };

static void use_comm(MPI_Comm comm, int expected) {
  int new_rank;
  MPI_Comm_rank(comm, &new_rank);
  if (new_rank != expected) fail("a new communicator has the wrong order");
  MPI_Comm_free(&comm);
}

static void split(void) {
  MPI_Comm comm;
  MPI_Comm_split(WORLD, 0, ranks - rank, &comm);
  use_comm(comm, ranks - 1 - rank);
}

static void duplicate(void) {
  MPI_Comm comm;
  MPI_Comm_dup(WORLD, &comm);
  use_comm(comm, rank);
}

static void duplicate_later(void) {
  MPI_Comm comm;
  MPI_Comm_idup(WORLD, &comm, &request), MPI_Wait(&request, MPI_STATUS_IGNORE);
  use_comm(comm, rank);
}

static void from_group(void) {
  MPI_Group all, reversed;
  MPI_Comm comm;
  MPI_Comm_group(WORLD, &all);
  MPI_Group_range_incl(all, 1, (int[][3]){{ranks - 1, 0, -1}}, &reversed);
  MPI_Comm_create_group(WORLD, reversed, 0, &comm);
  MPI_Group_free(&all), MPI_Group_free(&reversed);
  use_comm(comm, ranks - 1 - rank);
}

static void cartesian(void) {
  int dims[2] = {0, 0};
  MPI_Comm comm;
  MPI_Dims_create(ranks, 2, dims);
  MPI_Cart_create(WORLD, 2, dims, (int[]){1, 0}, 0, &comm);
  use_comm(comm, rank);
}

static void use_window(MPI_Win win) {
  MPI_Aint *length;
  int found;
  MPI_Win_get_attr(win, MPI_WIN_SIZE, &length, &found);
  if (!found || *length != bytes) fail("a new window has the wrong size");
  MPI_Win_free(&win);
}

static void allocate_window(void) {
  MPI_Win win;
  MPI_Win_allocate(bytes, 1, MPI_INFO_NULL, WORLD, &(void *){0}, &win);
  use_window(win);
}

static void create_window(void) {
  MPI_Win win;
  MPI_Win_create(in, bytes, 1, MPI_INFO_NULL, WORLD, &win);
  use_window(win);
}

static void allocate_memory(void) {
  char *memory;
  MPI_Alloc_mem(bytes, MPI_INFO_NULL, &memory);
  memory[0] = memory[bytes - 1] = 1;
  MPI_Free_mem(memory);
}

static void expect_size(MPI_Datatype type, int expected) {
  int size;
  MPI_Type_size(type, &size);
  if (size != expected) fail("a type has the wrong size");
}

static void use_type(MPI_Datatype type, int expected) {
  MPI_Type_commit(&type);
  expect_size(type, expected);
  MPI_Type_free(&type);
}

static void vector(void) {
  MPI_Datatype type;
  MPI_Type_vector(RUNS, 3, 7, MPI_DOUBLE, &type);
  use_type(type, RUNS * 3 * 8);
}

static void subarray(void) {
  MPI_Datatype type;
  MPI_Type_create_subarray(3, (int[]){66, 66, 66}, (int[]){64, 64, 2}, (int[]){1, 1, 1}, MPI_ORDER_C,
                           MPI_DOUBLE, &type);
  use_type(type, 64 * 64 * 2 * 8);
}

static int starts[RUNS], lengths[RUNS], total;

static void draw_runs(void) {
  unsigned state = 1;
  total = 0;
  for (int i = 0; i < RUNS; i++) {
    starts[i] = 8 * i + rand_r(&state) % 4;
    total += lengths[i] = 1 + rand_r(&state) % 4;
  }
}

static void indexed(void) {
  MPI_Datatype type;
  MPI_Type_indexed(RUNS, lengths, starts, MPI_DOUBLE, &type);
  use_type(type, 8 * total);
}

static void record(void) {
  MPI_Datatype type, fields[] = {MPI_DOUBLE, MPI_INT, MPI_DOUBLE};
  MPI_Type_create_struct(3, (int[]){3, 1, 1}, (MPI_Aint[]){0, 48, 56}, fields, &type);
  use_type(type, 36);
}

static void type_size(void) {
  for (int i = 0; i < QUERIES; i++) expect_size(MPI_DOUBLE, 8);
}

static void comm_rank(void) {
  for (int i = 0, own; i < QUERIES; i++)
    if (MPI_Comm_rank(WORLD, &own), own != rank) fail("the rank has changed");
}

static void wtime(void) {
  double last = 0;
  for (int i = 0; i < QUERIES; i++) {
    double now = MPI_Wtime();
    if (now < last) fail("the clock went back");
    last = now;
  }
}

#define PLAIN .only = EMPTY, .traits = HOST_ONLY
#define SIZED .only = WINDOW_BYTES, .traits = HOST_ONLY

const struct benchmark creation[] = {
    {"split", "Comm_split and free", .call = split, PLAIN},
    {"dup", "Comm_dup and free", .call = duplicate, PLAIN},
    {"idup", "Comm_idup and free", .call = duplicate_later, PLAIN},
    {"create-group", "Comm_create_group and free", .call = from_group, PLAIN},
    {"cart", "Cart_create and free", .call = cartesian, PLAIN},
    {"win-allocate", "Win_allocate and free", .call = allocate_window, SIZED},
    {"win-create", "Win_create and free", .call = create_window, SIZED},
    {"alloc-mem", "Alloc_mem and Free_mem", .call = allocate_memory, SIZED},
    {"type-vector", "Type_vector, commit and free", .call = vector, PLAIN},
    {"type-subarray", "Type_create_subarray, commit and free", .call = subarray, PLAIN},
    {"type-indexed", "Type_indexed of 1000 runs, commit and free", .call = indexed, .open = draw_runs, PLAIN},
    {"type-struct", "Type_create_struct, commit and free", .call = record, PLAIN},
    {"type-size", "100 calls of Type_size", .call = type_size, PLAIN},
    {"comm-rank", "100 calls of Comm_rank", .call = comm_rank, PLAIN},
    {"wtime", "100 calls of Wtime", .call = wtime, PLAIN},
    {0},
};
