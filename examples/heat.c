/* Solves the heat equation u_t = u_xx + u_yy on the unit square, with the edges held at zero.
 *
 *   mpicc -O3 heat.c -o heat -lm && mpiexec -n 4 ./heat [POINTS_A_SIDE]
 *
 * Each rank owns a tile of the grid and a halo of its neighbours' edges, which is exchanged while the
 * inside of the tile is updated. The plate starts as two sine waves, so the exact solution is known. */
#include <math.h>
#include <mpi.h>
#include <stdio.h>
#include <stdlib.h>

enum { ROWS, COLUMNS, REPORTS = 4 };

static const double PI = 3.14159265358979323846, END_TIME = 0.02;

struct tile {
  MPI_Comm grid;
  int first[2], length[2]; /* which of the plate's inner points it owns */
  int before[2], after[2]; /* the neighbours, or MPI_PROC_NULL at the plate's edge */
  MPI_Datatype edge[2];    /* a row and a column */
};

/* Index 0 and index length + 1 are the halo. */
static size_t at(const struct tile *tile, int row, int column) {
  return (size_t)row * (tile->length[COLUMNS] + 2) + column;
}

static double exact(const struct tile *tile, int row, int column, double spacing, double time) {
  double y = (tile->first[ROWS] + row) * spacing, x = (tile->first[COLUMNS] + column) * spacing;
  return exp(-2 * PI * PI * time) * sin(PI * x) * sin(PI * y) +
         exp(-13 * PI * PI * time) * sin(2 * PI * x) * sin(3 * PI * y);
}

static struct tile divide_plate(int points, const int shape[2]) {
  struct tile tile;
  int rank, place[2];
  MPI_Cart_create(MPI_COMM_WORLD, 2, shape, (int[]){0, 0}, 0, &tile.grid);
  MPI_Comm_rank(tile.grid, &rank);
  MPI_Cart_coords(tile.grid, rank, 2, place);
  for (int axis = ROWS; axis <= COLUMNS; axis++) {
    tile.first[axis] = points * place[axis] / shape[axis];
    tile.length[axis] = points * (place[axis] + 1) / shape[axis] - tile.first[axis];
    MPI_Cart_shift(tile.grid, axis, 1, &tile.before[axis], &tile.after[axis]);
  }
  MPI_Type_contiguous(tile.length[COLUMNS], MPI_DOUBLE, &tile.edge[ROWS]);
  MPI_Type_vector(tile.length[ROWS], 1, tile.length[COLUMNS] + 2, MPI_DOUBLE, &tile.edge[COLUMNS]);
  MPI_Type_commit(&tile.edge[ROWS]);
  MPI_Type_commit(&tile.edge[COLUMNS]);
  return tile;
}

static void start_halo_exchange(const struct tile *tile, double *u, MPI_Request *requests) {
  for (int axis = ROWS; axis <= COLUMNS; axis++) {
    size_t step = axis == ROWS ? at(tile, 1, 0) : 1;
    double *first = u + at(tile, 1, 1), *last = first + (tile->length[axis] - 1) * step;
    MPI_Irecv(first - step, 1, tile->edge[axis], tile->before[axis], 0, tile->grid, requests++);
    MPI_Irecv(last + step, 1, tile->edge[axis], tile->after[axis], 0, tile->grid, requests++);
    MPI_Isend(first, 1, tile->edge[axis], tile->before[axis], 0, tile->grid, requests++);
    MPI_Isend(last, 1, tile->edge[axis], tile->after[axis], 0, tile->grid, requests++);
  }
}

/* One explicit step on a box. `ratio` is the time step over the square of the spacing. */
static void relax(const struct tile *tile, const double *restrict u, double *restrict next, double ratio,
                  int top, int bottom, int left, int right) {
  size_t width = at(tile, 1, 0);
  for (int row = top; row <= bottom; row++)
    for (size_t i = at(tile, row, left); i <= at(tile, row, right); i++)
      next[i] = u[i] + ratio * (u[i - 1] + u[i + 1] + u[i - width] + u[i + width] - 4 * u[i]);
}

static void advance(const struct tile *tile, double *u, double *next, double ratio) {
  int rows = tile->length[ROWS], columns = tile->length[COLUMNS];
  MPI_Request requests[8];
  MPI_Status statuses[8];
  start_halo_exchange(tile, u, requests);
  relax(tile, u, next, ratio, 2, rows - 1, 2, columns - 1);
  MPI_Waitall(8, requests, statuses);
  relax(tile, u, next, ratio, 1, 1, 1, columns);
  relax(tile, u, next, ratio, rows, rows, 1, columns);
  relax(tile, u, next, ratio, 1, rows, 1, 1);
  relax(tile, u, next, ratio, 1, rows, columns, columns);
}

/* The heat in the whole plate, and the root mean square of its difference from the exact solution. */
static void measure(const struct tile *tile, const double *u, double spacing, double time, double *heat,
                    double *error) {
  double sums[2] = {0, 0};
  for (int row = 1; row <= tile->length[ROWS]; row++)
    for (int column = 1; column <= tile->length[COLUMNS]; column++) {
      sums[0] += u[at(tile, row, column)];
      sums[1] += pow(u[at(tile, row, column)] - exact(tile, row, column, spacing, time), 2);
    }
  MPI_Allreduce(MPI_IN_PLACE, sums, 2, MPI_DOUBLE, MPI_SUM, tile->grid);
  *heat = sums[0] * spacing * spacing;
  *error = sqrt(sums[1]) * spacing;
}

int main(int argc, char **argv) {
  int rank, ranks, shape[2] = {0, 0};
  MPI_Init(&argc, &argv);
  MPI_Comm_rank(MPI_COMM_WORLD, &rank);
  MPI_Comm_size(MPI_COMM_WORLD, &ranks);
  MPI_Dims_create(ranks, 2, shape);

  long fewest = shape[0] > 10 ? shape[0] : 10, points = argc > 1 ? strtol(argv[1], NULL, 10) : 300;
  if (points < fewest || points > 20000) {
    if (rank == 0) fprintf(stderr, "heat: give from %ld to 20000 points a side\n", fewest);
    MPI_Finalize();
    return 2;
  }

  struct tile tile = divide_plate(points, shape);
  size_t cells = at(&tile, tile.length[ROWS] + 2, 0);
  double *u = calloc(cells, sizeof *u), *next = calloc(cells, sizeof *next);
  if (!u || !next) perror("heat"), MPI_Abort(MPI_COMM_WORLD, 1);

  /* The scheme is stable while the ratio is at most a quarter. */
  double spacing = 1.0 / (points + 1), heat = 0, error = 0;
  int steps = REPORTS * (int)ceil(END_TIME / (0.2 * spacing * spacing) / REPORTS);
  double time_step = END_TIME / steps, ratio = time_step / (spacing * spacing);
  for (int row = 1; row <= tile.length[ROWS]; row++)
    for (int column = 1; column <= tile.length[COLUMNS]; column++)
      u[at(&tile, row, column)] = exact(&tile, row, column, spacing, 0);

  if (rank == 0) printf("%ld x %ld points on %d x %d ranks\n", points, points, shape[ROWS], shape[COLUMNS]);
  double start = MPI_Wtime();
  for (int step = 1; step <= steps; step++) {
    advance(&tile, u, next, ratio);
    double *old = u;
    u = next, next = old;
    if (step % (steps / REPORTS)) continue;
    measure(&tile, u, spacing, step * time_step, &heat, &error);
    if (rank == 0) printf("  time %.3f  heat %.6f  error %.2e\n", step * time_step, heat, error);
  }

  /* The scheme's own error falls with the square of the spacing. A wrong halo adds far more. */
  int right = error < 2 * spacing * spacing;
  if (rank == 0)
    printf("%d steps in %.2f s: the result %s the exact solution\n", steps, MPI_Wtime() - start,
           right ? "agrees with" : "DIFFERS from");

  free(u), free(next);
  MPI_Type_free(&tile.edge[ROWS]);
  MPI_Type_free(&tile.edge[COLUMNS]);
  MPI_Comm_free(&tile.grid);
  MPI_Finalize();
  return !right;
}
