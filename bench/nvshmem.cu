// Times NVSHMEM's interface, on Weft or on NVIDIA's library. For each case PE 0 prints its name, its bytes,
// and the median of five samples in microseconds.
//
//   nvcc -O3 -arch=native -rdc=true --extended-lambda bench/nvshmem.cu -lnvshmem_device -lnvshmem_host
//   CUDA_MPS_ACTIVE_THREAD_PERCENTAGE=50 nvshmrun --mps -n 2 ./a.out

#include <nvshmem.h>
#include <nvshmemx.h>

#include <algorithm>
#include <cstdio>

const int FLAGS = 32, FLAG_STRIDE = 528;

static cudaStream_t stream;
// A peer that is reached through the host gets fewer rounds, and less data.
static bool mapped;

template <class Work> __global__ void kernel(Work work) { work(); }

// `queue` puts that many rounds on the stream.
template <class Queue> void measure(const char *name, size_t bytes, int rounds, Queue queue) {
  cudaEvent_t start, end;
  cudaEventCreate(&start), cudaEventCreate(&end);
  float samples[6];
  rounds = mapped ? rounds : std::max(rounds / 20, 1);
  for (float &sample : samples) {
    nvshmem_barrier_all();
    nvshmemx_barrier_all_on_stream(stream);
    cudaEventRecord(start, stream);
    queue(rounds);
    cudaEventRecord(end, stream);
    if (cudaDeviceSynchronize() || cudaGetLastError() || cudaEventElapsedTime(&sample, start, end))
      nvshmem_global_exit(1);
  }
  std::sort(samples + 1, samples + 6);
  if (nvshmem_my_pe() != 0) return;
  printf("result nvshmem-%s %zu any %.3f\n", name, bytes, samples[3] * 1000 / rounds);
  fflush(stdout);
}

// PE 0 alone does `work`, in a loop in one kernel.
template <class Work>
void one_sided(const char *name, size_t bytes, int rounds, int blocks, int threads, Work work) {
  measure(name, bytes, rounds, [=](int rounds) {
    if (nvshmem_my_pe() != 0) return;
    kernel<<<blocks, threads, 0, stream>>>([=] __device__ {
      for (int round = 0; round < rounds; round++) work();
      if (threadIdx.x == 0) nvshmem_quiet();
    });
  });
}

// PEs 0 and 1 take turns to `send` a number and `receive` it. A round is one way. The flag moves on now and
// then, since its time depends on which part of the cache holds it.
template <class Send, class Receive>
void ping_pong(const char *name, size_t bytes, uint64_t *flags, Send send, Receive receive) {
  uint64_t sent = 0, *counted = &sent;
  cudaMemset(flags, 0, FLAGS * FLAG_STRIDE * sizeof *flags), cudaDeviceSynchronize();
  measure(name, bytes, FLAGS * 400, [=](int rounds) {
    uint64_t first = *counted + 1, end = first + rounds / 2 / FLAGS;
    *counted = end;
    int me = nvshmem_my_pe();
    kernel<<<1, 1, 0, stream>>>([=] __device__ {
      for (uint64_t *flag = flags; flag < flags + FLAGS * FLAG_STRIDE; flag += FLAG_STRIDE) {
        for (uint64_t number = first; number < end; number++) {
          if (me == 1) receive(flag, number);
          send(flag, number, 1 - me);
          if (me == 0) receive(flag, number);
        }
      }
    });
  });
}

void signals(uint64_t *flags) {
  auto wait = [] __device__(uint64_t *flag, uint64_t number) {
    nvshmem_signal_wait_until(flag, NVSHMEM_CMP_EQ, number);
  };
  ping_pong(
      "put-signal", 4, flags,
      [] __device__(uint64_t *flag, uint64_t number, int pe) {
        nvshmem_int_put_signal((int *)flag + 64, (int *)flag + 128, 1, flag, number, NVSHMEM_SIGNAL_SET, pe);
      },
      wait);
  ping_pong(
      "p-fence-signal", 4, flags,
      [] __device__(uint64_t *flag, uint64_t number, int pe) {
        nvshmem_int_p((int *)flag + 64, (int)number, pe);
        nvshmem_fence();
        nvshmemx_signal_op(flag, number, NVSHMEM_SIGNAL_SET, pe);
      },
      wait);
  ping_pong(
      "signal", 0, flags,
      [] __device__(uint64_t *flag, uint64_t number, int pe) {
        nvshmemx_signal_op(flag, number, NVSHMEM_SIGNAL_SET, pe);
      },
      wait);
  if (!mapped) return;
  ptrdiff_t across = (uint64_t *)nvshmem_ptr(flags, 1 - nvshmem_my_pe()) - flags;
  ping_pong(
      "floor-fenced-flag", 0, flags,
      [=] __device__(volatile uint64_t *flag, uint64_t number, int) {
        __threadfence(), flag[across] = number;
      },
      [] __device__(volatile uint64_t *flag, uint64_t number) {
        while (*flag != number) {
        }
      });
}

void transfers(char *to, char *from, size_t large) {
  one_sided("put-quiet", 8, 1000, 1, 1, [=] __device__ { nvshmem_putmem(to, from, 8, 1), nvshmem_quiet(); });
  one_sided("put", 8, 1000, 1, 1, [=] __device__ { nvshmem_putmem(to, from, 8, 1); });
  one_sided("put-nbi", 8, 1000, 1, 1, [=] __device__ { nvshmem_putmem_nbi(to, from, 8, 1); });
  one_sided("get", 8, 1000, 1, 1, [=] __device__ { nvshmem_getmem(to, from, 8, 1); });
  one_sided("get-nbi", 8, 1000, 1, 1, [=] __device__ { nvshmem_getmem_nbi(to, from, 8, 1); });
  one_sided("fetch-add", 4, 1000, 1, 1,
            [=] __device__ { *(volatile int *)to = nvshmem_int_atomic_fetch_add((int *)from, 1, 1); });
  const size_t TOTAL = 1 << 20;
  for (size_t piece : {TOTAL / 1024, TOTAL}) {
    one_sided(piece == TOTAL ? "block-put" : "block-put-in-pieces", TOTAL, 20, 1, 1024, [=] __device__ {
      for (size_t at = 0; at < TOTAL; at += piece) nvshmemx_putmem_block(to + at, from + at, piece, 1);
    });
    one_sided(piece == TOTAL ? "block-get" : "block-get-in-pieces", TOTAL, 20, 1, 1024, [=] __device__ {
      for (size_t at = 0; at < TOTAL; at += piece) nvshmemx_getmem_block(to + at, from + at, piece, 1);
    });
  }
  // One kernel for each round, as for the copy.
  const size_t SHARE = 64 << 10;
  auto spread = [=](const char *name, auto work) {
    measure(name, large, 10, [=](int rounds) {
      while (nvshmem_my_pe() == 0 && rounds--) kernel<<<large / SHARE, 512, 0, stream>>>(work);
    });
  };
  spread("grid-put", [=] __device__ {
    nvshmemx_putmem_nbi_block(to + blockIdx.x * SHARE, from + blockIdx.x * SHARE, SHARE, 1);
  });
  spread("grid-get", [=] __device__ {
    nvshmemx_getmem_nbi_block(to + blockIdx.x * SHARE, from + blockIdx.x * SHARE, SHARE, 1);
  });
  measure("floor-copy", large, 10, [=](int rounds) {
    while (nvshmem_my_pe() == 0 && rounds--)
      cudaMemcpyAsync(to, from, large, cudaMemcpyDeviceToDevice, stream);
  });
}

void collectives(float *to, float *from, size_t large) {
  measure("floor-launch", 0, 500, [](int rounds) {
    while (rounds--) kernel<<<1, 1, 0, stream>>>([] __device__ {});
  });
  measure("stream-barrier", 0, 500, [](int rounds) {
    while (rounds--) nvshmemx_barrier_all_on_stream(stream);
  });
  for (size_t bytes = 4; bytes <= large / 4; bytes *= 4) {
    measure("stream-sum", bytes,
            bytes <= 1 << 16   ? 200
            : bytes <= 1 << 20 ? 20
                               : 2,
            [=](int rounds) {
              while (rounds--)
                nvshmemx_float_sum_reduce_on_stream(NVSHMEM_TEAM_WORLD, to, from, bytes / 4, stream);
            });
  }
}

void scramble(float *values, size_t count) {
  kernel<<<count / 256, 256, 0, stream>>>([=] __device__ {
    unsigned i = blockIdx.x * 256 + threadIdx.x;
    values[i] = (i * 2654435761u >> 8) / 1024.f;
  });
}

int main() {
  int gpus = 1;
  nvshmem_init();
  cudaGetDeviceCount(&gpus);
  cudaSetDevice(nvshmem_team_my_pe(NVSHMEMX_TEAM_NODE) % gpus);
  cudaStreamCreateWithFlags(&stream, cudaStreamNonBlocking);
  uint64_t *flags = (uint64_t *)nvshmem_malloc(FLAGS * FLAG_STRIDE * sizeof *flags);
  mapped = nvshmem_ptr(flags, nvshmem_my_pe() == 0) != nullptr;
  size_t large = mapped ? 256 << 20 : 16 << 20;
  char *to = (char *)nvshmem_malloc(large), *from = (char *)nvshmem_malloc(large);
  if (nvshmem_n_pes() < 2 || !to || !from)
    return fprintf(stderr, "this needs two PEs or more, and 512 MiB on each\n"), 1;
  scramble((float *)from, large / 4);
  if (nvshmem_n_pes() == 2) {
    signals(flags);
    transfers(to, from, large);
  }
  collectives((float *)to, (float *)from, large);
  nvshmem_finalize();
}
