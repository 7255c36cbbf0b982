/* Cartesian topologies. */
#include "../check.h"

TEST(dimensions_are_as_even_as_they_can_be) {
  struct {
    int nodes, given[3], wanted[3];
  } cases[] = {{1, {0, 0, 0}, {1, 1, 1}},  {7, {0, 0, 0}, {7, 1, 1}},  {12, {0, 0, 0}, {3, 2, 2}},
               {60, {0, 0, 0}, {5, 4, 3}}, {24, {0, 2, 0}, {4, 2, 3}}, {1000000, {0, 0, 0}, {100, 100, 100}}};
  for (int c = 0; c < LENGTH(cases); c++) {
    MPI_Dims_create(cases[c].nodes, 3, cases[c].given);
    CHECK_EACH(cases[c].given, 3, cases[c].wanted[i]);
  }
}

/* As many ranks as fill two columns, or one rank. The rows wrap around. */
static MPI_Comm make_grid(int shape[2]) {
  MPI_Comm grid;
  shape[1] = ranks > 1 ? 2 : 1, shape[0] = ranks / shape[1];
  MPI_Cart_create(WORLD, 2, shape, (int[]){1, 0}, 0, &grid);
  CHECK((grid == MPI_COMM_NULL) == (rank >= shape[0] * shape[1]));
  return grid;
}

TEST(ranks_lie_in_row_major_order) {
  int shape[2], got[2], periodic[2], place[2], value;
  MPI_Comm grid = make_grid(shape), copy;
  if (grid == MPI_COMM_NULL) return;
  MPI_Comm_dup(grid, &copy);
  MPI_Comm_free(&grid);
  MPI_Topo_test(copy, &value);
  CHECK_EQ(value, MPI_CART);
  MPI_Topo_test(WORLD, &value);
  CHECK_EQ(value, MPI_UNDEFINED);
  MPI_Cartdim_get(copy, &value);
  MPI_Cart_get(copy, 2, got, periodic, place);
  CHECK(value == 2 && got[0] == shape[0] && got[1] == shape[1] && periodic[0] && !periodic[1]);
  CHECK_EQ(place[0] * shape[1] + place[1], rank);
  for (int r = 0; r < size_of(copy); r++) {
    MPI_Cart_coords(copy, r, 2, place);
    CHECK(place[0] == r / shape[1] && place[1] == r % shape[1]);
    place[0] -= 3 * shape[0];
    MPI_Cart_rank(copy, place, &value);
    CHECK_EQ(value, r);
  }
  MPI_Comm_free(&copy);
}

TEST(shifts_wrap_or_fall_off_the_edge) {
  int shape[2], source, target;
  MPI_Comm grid = make_grid(shape);
  if (grid == MPI_COMM_NULL) return;
  int size = size_of(grid), column = rank % shape[1];
  MPI_Cart_shift(grid, 0, -1, &source, &target);
  CHECK(source == (rank + shape[1]) % size && target == (rank + size - shape[1]) % size);
  MPI_Cart_shift(grid, 1, 1, &source, &target);
  CHECK_EQ(source, column > 0 ? rank - 1 : MPI_PROC_NULL);
  CHECK_EQ(target, column < shape[1] - 1 ? rank + 1 : MPI_PROC_NULL);
  MPI_Comm_free(&grid);
}

TEST(a_grid_splits_into_lines) {
  int shape[2];
  MPI_Comm grid = make_grid(shape), line;
  if (grid == MPI_COMM_NULL) return;
  for (int axis = 0; axis < 2; axis++) {
    int length, periodic, place, members[ranks], step = axis ? 1 : shape[1];
    MPI_Cart_sub(grid, (int[]){axis == 0, axis == 1}, &line);
    MPI_Cart_get(line, 1, &length, &periodic, &place);
    CHECK(length == shape[axis] && (periodic != 0) == (axis == 0) && place == rank / step % length);
    MPI_Allgather(&rank, 1, MPI_INT, members, 1, MPI_INT, line);
    CHECK_EACH(members, length, rank + (i - place) * step);
    MPI_Comm_free(&line);
  }
  MPI_Comm_free(&grid);
}
