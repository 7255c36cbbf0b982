/* Buffers from malloc, MPI_Alloc_mem or a GPU. They are made anew for each case and size. */
#include "../../tests/gpu/driver.h"
#include "harness.h"

static enum { MALLOC, MPI, GPU } kind;
static size_t room;
static char *host_out, *host_in;

int choose_memory(const char *name) {
  static const char *const NAMES[] = {"malloc", "mpi", "gpu"};
  for (kind = MALLOC; kind <= GPU; kind++)
    if (!strcmp(name, NAMES[kind])) return 1;
  return 0;
}

int memory_is_gpu(void) { return kind == GPU; }

/* The ranks take the node's GPUs in turn. */
static void start_gpu(void) {
  int gpus;
  cuda_library = dlopen("libcuda.so.1", RTLD_NOW);
  if (!cuda_library || CUDA_TRY(cuInit, 0)) fail("there is no NVIDIA GPU");
  CUDA(cuDeviceGetCount, &gpus);
  CUDA(cuDevicePrimaryCtxRetain, &cuda_context, rank % gpus);
  CUDA(cuCtxSetCurrent, cuda_context);
}

void *allocate(size_t length) {
  void *memory = NULL;
  if (kind == MPI) MPI_Alloc_mem(length, MPI_INFO_NULL, &memory);
  else memory = malloc(length);
  if (!memory) fail("out of memory");
  return memset(memory, 0, length);
}

void release(void *memory) {
  if (kind == MPI) MPI_Free_mem(memory);
  else free(memory);
}

void open_buffers(size_t length) {
  room = length;
  out = host_out = allocate(room), in = host_in = allocate(room);
  if (kind != GPU) return;
  if (!cuda_context) start_gpu();
  out = gpu_alloc(room), in = gpu_alloc(room);
  gpu_copy(in, host_in, room);
}

void close_buffers(void) {
  if (kind == GPU) gpu_free(out), gpu_free(in);
  release(host_out), release(host_in);
}

void on_host(void (*step)(void)) {
  char *own_out = out, *own_in = in;
  int writes = step == current->write;
  if (kind == GPU && !writes) gpu_copy(host_in, in, room);
  out = host_out, in = host_in;
  step();
  out = own_out, in = own_in;
  if (kind == GPU && writes) {
    gpu_copy(out, host_out, room), gpu_copy(in, host_in, room);
    CUDA(cuStreamSynchronize, NULL);
  }
}
