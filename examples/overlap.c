/* Fits lines by gradient descent, as data-parallel training does: each rank has its own samples, and one
 * layer's gradients are summed while the next layer's are computed.
 *
 *   mpicc -O3 overlap.c -o overlap -lm && mpiexec -n 4 ./overlap
 *
 * Weft's helper thread advances the allreduces, so the loop needs no calls to MPI_Test. */
#include <math.h>
#include <mpi.h>
#include <stdio.h>

enum { LAYERS = 4, WIDTH = 20000, STEPS = 30 };

static double weights[LAYERS][WIDTH], gradients[LAYERS][WIDTH];

static double slope(int layer, int index) { return layer + index % 7; }

int main(int argc, char **argv) {
  int rank, size;
  MPI_Init(&argc, &argv);
  MPI_Comm_rank(MPI_COMM_WORLD, &rank);
  MPI_Comm_size(MPI_COMM_WORLD, &size);

  /* The ranks' noise cancels, so only their sum leads to the true slopes. */
  double noise = rank - (size - 1) / 2.0;
  for (int step = 0; step < STEPS; step++) {
    MPI_Request sums[LAYERS];
    for (int layer = 0; layer < LAYERS; layer++) {
      for (int i = 0; i < WIDTH; i++) gradients[layer][i] = weights[layer][i] - (slope(layer, i) + noise);
      MPI_Iallreduce(MPI_IN_PLACE, gradients[layer], WIDTH, MPI_DOUBLE, MPI_SUM, MPI_COMM_WORLD,
                     &sums[layer]);
    }
    for (int layer = 0; layer < LAYERS; layer++) {
      MPI_Wait(&sums[layer], MPI_STATUS_IGNORE);
      for (int i = 0; i < WIDTH; i++) weights[layer][i] -= 0.5 * gradients[layer][i] / size;
    }
  }

  for (int layer = 0; layer < LAYERS; layer++)
    for (int i = 0; i < WIDTH; i++)
      if (!(fabs(weights[layer][i] - slope(layer, i)) < 1e-6)) MPI_Abort(MPI_COMM_WORLD, 1);
  if (rank == 0) puts("the fit agrees with the exact solution");
  MPI_Finalize();
}
