/* Lets a sine wave on a ring diffuse. The kernel writes its end points straight into its neighbours' halos.
 *
 *   nvcc -arch=native -I $WEFT/include stencil.cu -o stencil -L $WEFT/lib -lnvshmem_device -lnvshmem_host \
 *        -Xlinker -rpath=$WEFT/lib && nvshmrun -n 2 --mps ./stencil */
#include <nvshmem.h>
#include <nvshmemx.h>

#include <cmath>
#include <cstdio>
#include <utility>

/* Index 0 and index POINTS + 1 are the halo. */
constexpr int POINTS = 128, STEPS = 200;

__global__ void smooth(const double *now, double *next, int left, int right) {
  int i = threadIdx.x + 1;
  double value = next[i] = (now[i - 1] + 2 * now[i] + now[i + 1]) / 4;
  if (i == 1) nvshmem_double_p(&next[POINTS + 1], value, left);
  if (i == POINTS) nvshmem_double_p(&next[0], value, right);
}

int main() {
  int gpus;
  if (cudaGetDeviceCount(&gpus) != cudaSuccess) {
    puts("skipped: no GPU");
    return 0;
  }
  nvshmem_init();
  int me = nvshmem_my_pe(), pes = nvshmem_n_pes();
  cudaSetDevice(nvshmem_team_my_pe(NVSHMEMX_TEAM_NODE) % gpus);
  cudaStream_t stream;
  cudaStreamCreate(&stream);

  double angle = 2 * M_PI / (pes * POINTS), start[POINTS + 2], end[POINTS + 2] = {};
  for (int i = 0; i < POINTS + 2; i++) start[i] = sin(angle * (me * POINTS + i));
  auto now = (double *)nvshmem_malloc(sizeof start), next = (double *)nvshmem_malloc(sizeof start);
  cudaMemcpyAsync(now, start, sizeof start, cudaMemcpyHostToDevice, stream);

  for (int step = 0; step < STEPS; step++) {
    smooth<<<1, POINTS, 0, stream>>>(now, next, (me + pes - 1) % pes, (me + 1) % pes);
    nvshmemx_barrier_all_on_stream(stream);
    std::swap(now, next);
  }
  cudaStreamSynchronize(stream);
  cudaMemcpy(end, now, sizeof end, cudaMemcpyDeviceToHost);

  double decay = pow(cos(angle / 2), 2 * STEPS);
  for (int i = 1; i <= POINTS; i++)
    if (!(fabs(end[i] - decay * start[i]) < 1e-12)) nvshmem_global_exit(1);
  if (me == 0) puts("the wave agrees with the exact solution");
  nvshmem_free(now);
  nvshmem_free(next);
  nvshmem_finalize();
}
