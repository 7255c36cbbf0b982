/* Passes an array round a ring of ranks, each of which adds to it on its GPU. MPI takes the GPU's pointers.
 *
 *   nvcc -arch=native -ccbin mpicxx ring.cu -o ring && mpiexec -n 2 ./ring */
#include <mpi.h>

#include <algorithm>
#include <cstdio>
#include <vector>

constexpr int COUNT = 1 << 20, THREADS = 256;

static void check(cudaError_t error) {
  if (error == cudaSuccess) return;
  fprintf(stderr, "%s\n", cudaGetErrorString(error));
  MPI_Abort(MPI_COMM_WORLD, 1);
}

__global__ void add(int *values, int amount) { values[blockIdx.x * THREADS + threadIdx.x] += amount; }

int main(int argc, char **argv) {
  int rank, size, gpus, *values, *next;
  MPI_Init(&argc, &argv);
  MPI_Comm_rank(MPI_COMM_WORLD, &rank);
  MPI_Comm_size(MPI_COMM_WORLD, &size);
  if (cudaGetDeviceCount(&gpus) != cudaSuccess) {
    if (rank == 0) puts("skipped: no GPU");
    return MPI_Finalize();
  }
  check(cudaSetDevice(rank % gpus));
  check(cudaMalloc(&values, COUNT * sizeof(int)));
  check(cudaMalloc(&next, COUNT * sizeof(int)));
  check(cudaMemset(values, 0, COUNT * sizeof(int)));

  int left = (rank + size - 1) % size, right = (rank + 1) % size;
  for (int hop = 0; hop < size; hop++) {
    add<<<COUNT / THREADS, THREADS>>>(values, rank + 1);
    check(cudaDeviceSynchronize()); /* MPI does not wait for kernels. */
    MPI_Sendrecv(values, COUNT, MPI_INT, right, 0, next, COUNT, MPI_INT, left, 0, MPI_COMM_WORLD,
                 MPI_STATUS_IGNORE);
    std::swap(values, next);
  }

  std::vector<int> sums(COUNT);
  check(cudaMemcpy(sums.data(), values, COUNT * sizeof(int), cudaMemcpyDeviceToHost));
  if (std::count(sums.begin(), sums.end(), size * (size + 1) / 2) != COUNT) MPI_Abort(MPI_COMM_WORLD, 1);
  if (rank == 0) puts("the sum agrees with the exact solution");
  return MPI_Finalize();
}
