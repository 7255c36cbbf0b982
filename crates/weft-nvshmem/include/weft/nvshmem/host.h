/* The library's entry points, and the calls that only the host makes. */
#ifndef WEFT_NVSHMEM_HOST_H
#define WEFT_NVSHMEM_HOST_H

#include "constants.h"

#ifdef __cplusplus
extern "C" {
#endif

/* `call` is the name for messages. `stream` is the program's, or one of these two. */
#define WEFT_NV_BLOCKING ((cudaStream_t) - 1)
#define WEFT_NV_NBI ((cudaStream_t) - 2)
#define WEFT_NV_ENTRY(name, ...)                                                                             \
  weft_nvshmem_##name(const char *call, cudaStream_t stream, int element, __VA_ARGS__)

int WEFT_NV_ENTRY(put, void *dest, const void *source, size_t count, int pe);
int WEFT_NV_ENTRY(get, void *dest, const void *source, size_t count, int pe);
int WEFT_NV_ENTRY(p, void *dest, const void *value, int pe);
int WEFT_NV_ENTRY(g, void *value, const void *source, int pe);
int WEFT_NV_ENTRY(strided, int is_put, void *dest, const void *source, ptrdiff_t dest_stride,
                  ptrdiff_t source_stride, size_t count, int pe);
int WEFT_NV_ENTRY(atomic, int op, const void *dest, const void *value, const void *expected, void *previous,
                  int pe);
int WEFT_NV_ENTRY(signal, void *address, uint64_t value, int op, int pe);
int WEFT_NV_ENTRY(put_signal, void *dest, const void *source, size_t count, void *address, uint64_t value,
                  int op, int pe);
int WEFT_NV_ENTRY(wait, const void *words, size_t count, const int *status, int comparison, uint64_t value,
                  const void *values);
int WEFT_NV_ENTRY(barrier, int team, int complete);
int WEFT_NV_ENTRY(spread, int how, int team, void *dest, const void *source, size_t count, int root);
int WEFT_NV_ENTRY(reduce, int op, int scatter, int team, void *dest, const void *source, size_t count);
int weft_nvshmem_quiet(const char *call, cudaStream_t stream, int element);

void weft_nvshmem_add_unit(void (*fill)(const void *state), int revision);
void weft_nvshmem_remove_unit(void (*fill)(const void *state));
int weft_nvshmem_init(const char *call, unsigned flags, const nvshmemx_init_attr_t *attributes);
void weft_nvshmem_start_gpu(const char *call);
void weft_nvshmem_finalize(const char *call);
int weft_nvshmem_status(void);
void weft_nvshmem_exit(int status);
int weft_nvshmem_unique_id(nvshmemx_uniqueid_t *id);
int weft_nvshmem_fill_module(const char *call, void *module, int is_library);
void *weft_nvshmem_allocate(const char *call, size_t count, size_t size, size_t alignment, int zeroed);
void weft_nvshmem_free(const char *call, void *address);
void *weft_nvshmem_pointer(const void *address, int pe);
void *weft_nvshmem_register_symmetric(const char *call, void *buffer, size_t size);
int weft_nvshmem_unregister_symmetric(const char *call, void *address, size_t size);
int weft_nvshmem_register(const char *call, void *buffer, size_t size);
int weft_nvshmem_unregister(const char *call, void *buffer, int all);
int weft_nvshmem_team_my_pe(int team);
int weft_nvshmem_team_n_pes(int team);
int weft_nvshmem_team_translate_pe(int from, int member, int to);
int weft_nvshmem_team_contexts(int team);
int weft_nvshmem_split_strided(const char *call, int parent, int start, int stride, int size, int contexts,
                               int *team);
int weft_nvshmem_split_2d(const char *call, int parent, int width, int row_contexts, int *row,
                          int column_contexts, int *column);
void weft_nvshmem_destroy_team(const char *call, int team);
int weft_nvshmem_unsupported(const char *call);

#ifdef __cplusplus
}
#endif

#define WEFT_NV_HOST static inline __attribute__((unused))

WEFT_NV_HOST cudaStream_t weft_nvshmem_stream(cudaStream_t stream) {
#ifdef CUDA_API_PER_THREAD_DEFAULT_STREAM
  if (!stream) return cudaStreamPerThread;
#endif
  return stream;
}

/* Starting and ending */

WEFT_NV_HOST void nvshmem_init(void) { weft_nvshmem_init(__func__, 0, NULL); }
WEFT_NV_HOST void nvshmem_query_thread(int *provided) { *provided = NVSHMEM_THREAD_MULTIPLE; }
WEFT_NV_HOST int nvshmem_init_thread(int requested, int *provided) {
  (void)requested;
  nvshmem_query_thread(provided);
  return weft_nvshmem_init(__func__, 0, NULL);
}
WEFT_NV_HOST int nvshmemx_init_attr(unsigned flags, nvshmemx_init_attr_t *attributes) {
  return weft_nvshmem_init(__func__, flags, attributes);
}
WEFT_NV_HOST int nvshmemx_hostlib_init_attr(unsigned flags, nvshmemx_init_attr_t *attributes) {
  return weft_nvshmem_init(__func__, flags, attributes);
}
WEFT_NV_HOST void nvshmem_finalize(void) { weft_nvshmem_finalize(__func__); }
WEFT_NV_HOST void nvshmemx_hostlib_finalize(void) { weft_nvshmem_finalize(__func__); }
WEFT_NV_HOST int nvshmemx_init_status(void) { return weft_nvshmem_status(); }
WEFT_NV_HOST int nvshmemx_get_uniqueid(nvshmemx_uniqueid_t *id) { return weft_nvshmem_unique_id(id); }
WEFT_NV_HOST int nvshmemx_set_attr_uniqueid_args(int rank, int ranks, const nvshmemx_uniqueid_t *id,
                                                 nvshmemx_init_attr_t *attributes) {
  attributes->args.uid_args.id = (nvshmemx_uniqueid_t *)(uintptr_t)id;
  attributes->args.uid_args.myrank = rank;
  attributes->args.uid_args.nranks = ranks;
  return 0;
}
WEFT_NV_HOST int nvshmemx_set_attr_mpi_comm_args(void *comm, nvshmemx_init_attr_t *attributes) {
  attributes->mpi_comm = comm;
  return 0;
}

/* Memory */

WEFT_NV_HOST void *nvshmem_malloc(size_t size) { return weft_nvshmem_allocate(__func__, 1, size, 1, 0); }
WEFT_NV_HOST void *nvshmem_calloc(size_t count, size_t size) {
  return weft_nvshmem_allocate(__func__, count, size, 1, 1);
}
WEFT_NV_HOST void *nvshmem_align(size_t alignment, size_t size) {
  return weft_nvshmem_allocate(__func__, 1, size, alignment, 0);
}
WEFT_NV_HOST void nvshmem_free(void *address) { weft_nvshmem_free(__func__, address); }
WEFT_NV_HOST int nvshmemx_buffer_register(void *buffer, size_t size) {
  return weft_nvshmem_register(__func__, buffer, size);
}
WEFT_NV_HOST int nvshmemx_buffer_unregister(void *buffer) {
  return weft_nvshmem_unregister(__func__, buffer, 0);
}
WEFT_NV_HOST void nvshmemx_buffer_unregister_all(void) { weft_nvshmem_unregister(__func__, NULL, 1); }
WEFT_NV_HOST void *nvshmemx_buffer_register_symmetric(void *buffer, size_t size, int flags) {
  (void)flags;
  return weft_nvshmem_register_symmetric(__func__, buffer, size);
}
WEFT_NV_HOST int nvshmemx_buffer_unregister_symmetric(void *address, size_t size) {
  return weft_nvshmem_unregister_symmetric(__func__, address, size);
}

/* Teams */

WEFT_NV_HOST int weft_nvshmem_contexts(const nvshmem_team_config_t *config, long mask) {
  return config && (mask & NVSHMEM_TEAM_CONFIG_MASK_NUM_CONTEXTS) ? config->num_contexts : 0;
}
WEFT_NV_HOST int nvshmem_team_split_strided(nvshmem_team_t parent, int start, int stride, int size,
                                            const nvshmem_team_config_t *config, long mask,
                                            nvshmem_team_t *team) {
  return weft_nvshmem_split_strided(__func__, parent, start, stride, size,
                                    weft_nvshmem_contexts(config, mask), team);
}
WEFT_NV_HOST int nvshmem_team_split_2d(nvshmem_team_t parent, int width,
                                       const nvshmem_team_config_t *row_config, long row_mask,
                                       nvshmem_team_t *row, const nvshmem_team_config_t *column_config,
                                       long column_mask, nvshmem_team_t *column) {
  return weft_nvshmem_split_2d(__func__, parent, width, weft_nvshmem_contexts(row_config, row_mask), row,
                               weft_nvshmem_contexts(column_config, column_mask), column);
}
WEFT_NV_HOST void nvshmem_team_get_config(nvshmem_team_t team, nvshmem_team_config_t *config) {
  config->num_contexts = weft_nvshmem_team_contexts(team);
}
WEFT_NV_HOST void nvshmem_team_destroy(nvshmem_team_t team) { weft_nvshmem_destroy_team(__func__, team); }
WEFT_NV_HOST int nvshmemx_team_get_uniqueid(nvshmemx_team_uniqueid_t *id) {
  (void)id;
  return weft_nvshmem_unsupported(__func__);
}
WEFT_NV_HOST int nvshmemx_team_init(nvshmem_team_t *team, nvshmem_team_config_t *config, long mask, int size,
                                    int me) {
  (void)config, (void)mask, (void)size, (void)me;
  *team = NVSHMEM_TEAM_INVALID;
  return weft_nvshmem_unsupported(__func__);
}

/* Modules and launches. A module keeps nothing that would need releasing. */

WEFT_NV_HOST int nvshmemx_cumodule_init(CUmodule module) {
  return weft_nvshmem_fill_module(__func__, module, 0);
}
WEFT_NV_HOST int nvshmemx_cumodule_finalize(CUmodule module) {
  return module ? 0 : NVSHMEMX_ERROR_INVALID_VALUE;
}
#if CUDA_VERSION >= 12000
WEFT_NV_HOST int nvshmemx_culibrary_init(CUlibrary library) {
  return weft_nvshmem_fill_module(__func__, library, 1);
}
WEFT_NV_HOST int nvshmemx_culibrary_finalize(CUlibrary library) {
  return library ? 0 : NVSHMEMX_ERROR_INVALID_VALUE;
}
#endif

/* Only the program's own copy of the CUDA runtime knows its kernels, so these two call it from here. */
WEFT_NV_HOST int weft_nvshmem_launched(const char *call, cudaError_t error) {
  if (error)
    fprintf(stderr, "weft: %s on PE %d: %s\n", call, weft_nvshmem_team_my_pe(0), cudaGetErrorString(error));
  return error ? NVSHMEMX_ERROR_COLLECTIVE_LAUNCH_FAILED : NVSHMEMX_SUCCESS;
}

WEFT_NV_HOST int nvshmemx_collective_launch_query_gridsize(const void *kernel, dim3 block, void **arguments,
                                                           size_t shared, int *blocks) {
  int device = 0, processors = 0, each = 0, threads = (int)(block.x * block.y * block.z);
  cudaError_t error;
  (void)arguments;
  weft_nvshmem_start_gpu(__func__);
  error = cudaGetDevice(&device);
  if (!error) error = cudaDeviceGetAttribute(&processors, cudaDevAttrMultiProcessorCount, device);
  if (!error) error = cudaOccupancyMaxActiveBlocksPerMultiprocessor(&each, kernel, threads, shared);
  *blocks = processors * each;
  return weft_nvshmem_launched(__func__, error);
}

/* An empty grid asks for as many blocks as can run at once. */
WEFT_NV_HOST int nvshmemx_collective_launch(const void *kernel, dim3 grid, dim3 block, void **arguments,
                                            size_t shared, cudaStream_t stream) {
  weft_nvshmem_start_gpu(__func__);
  if (!grid.x || !grid.y || !grid.z) {
    int blocks, failed = nvshmemx_collective_launch_query_gridsize(kernel, block, arguments, shared, &blocks);
    if (failed) return failed;
    grid.x = (unsigned)blocks, grid.y = grid.z = 1;
  }
  return weft_nvshmem_launched(__func__,
                               cudaLaunchCooperativeKernel(kernel, grid, block, arguments, shared, stream));
}

#endif
