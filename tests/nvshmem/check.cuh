// What the NVSHMEM tests share. Each runs on any number of PEs that share a GPU or have their own.

#include <nvshmem.h>
#include <nvshmemx.h>

#include <vector>

#define CHECK(condition)                                                                                     \
  do {                                                                                                       \
    if (!(condition)) {                                                                                      \
      printf("PE %d: %s:%d: %s\n", nvshmem_my_pe(), __FILE__, __LINE__, #condition);                         \
      nvshmem_global_exit(1);                                                                                \
    }                                                                                                        \
  } while (0)

#define ME nvshmem_my_pe()
#define PES nvshmem_n_pes()
#define NEXT ((ME + 1) % PES)
#define PREVIOUS ((ME + PES - 1) % PES)

template <class Work> __global__ void kernel(Work work) { work(); }

// Waits for this PE's kernels, and then for the other PEs.
inline void settle() {
  CHECK(cudaDeviceSynchronize() == cudaSuccess);
  nvshmem_barrier_all();
}

template <class Work> void run(dim3 blocks, dim3 threads, Work work) {
  void *arguments[] = {&work};
  CHECK(nvshmemx_collective_launch((void *)kernel<Work>, blocks, threads, arguments, 0, 0) == 0);
  settle();
}

template <class T> T *allocate(size_t count) {
  T *array = (T *)nvshmem_calloc(count, sizeof(T));
  CHECK(array);
  return array;
}

template <class T> std::vector<T> download(const T *array, size_t count) {
  std::vector<T> values(count);
  CHECK(cudaMemcpy(values.data(), array, count * sizeof(T), cudaMemcpyDefault) == cudaSuccess);
  return values;
}

// Sets element i to `value(i)` on every PE.
template <class T, class Value> void fill(T *array, size_t count, Value value) {
  std::vector<T> values(count);
  for (size_t i = 0; i < count; i++) values[i] = (T)value(i);
  settle();
  CHECK(cudaMemcpy(array, values.data(), count * sizeof(T), cudaMemcpyDefault) == cudaSuccess);
  settle();
}

template <class T, class Value> bool holds(const T *array, size_t count, Value value) {
  settle();
  std::vector<T> values = download(array, count);
  for (size_t i = 0; i < count; i++)
    if (!(values[i] == (T)value(i)))
      return printf("element %zu of %zu is %g\n", i, count, (double)values[i]), false;
  return true;
}

// The last warp of an odd block is short.
enum Form { THREAD, WARP, BLOCK, ODD_BLOCK, HOST, STREAM };
const Form FORMS[] = {THREAD, WARP, BLOCK, ODD_BLOCK, HOST, STREAM};

// Makes a call in one of its forms.
#define CALL(form, name, ...)                                                                                \
  do {                                                                                                       \
    if (form == THREAD) run(1, 1, [=] __device__ { nvshmem_##name(__VA_ARGS__); });                          \
    if (form == WARP) run(1, 32, [=] __device__ { nvshmemx_##name##_warp(__VA_ARGS__); });                   \
    if (form == BLOCK || form == ODD_BLOCK)                                                                  \
      run(1, form == BLOCK ? dim3(1024) : dim3(5, 7, 3),                                                     \
          [=] __device__ { nvshmemx_##name##_block(__VA_ARGS__); });                                         \
    if (form == HOST) nvshmem_##name(__VA_ARGS__);                                                           \
    if (form == STREAM) nvshmemx_##name##_on_stream(__VA_ARGS__, 0);                                         \
  } while (0)

inline void choose_gpu() {
  int gpus = 0;
  CHECK(cudaGetDeviceCount(&gpus) == cudaSuccess);
  CHECK(cudaSetDevice(nvshmem_team_my_pe(NVSHMEMX_TEAM_NODE) % gpus) == cudaSuccess);
}

struct Test {
  const char *name;
  void (*run)();
};
#define TEST(name) {#name, name}

// Runs the test that the first argument names, or all.
inline int run_tests(int count, char **arguments, std::vector<Test> tests) {
  nvshmem_init();
  choose_gpu();
  for (Test test : tests) {
    if (count > 1 && strcmp(arguments[1], test.name) != 0) continue;
    nvshmem_barrier_all();
    test.run();
    settle();
    if (ME == 0) printf("ok %s\n", test.name);
  }
  nvshmem_finalize();
  return 0;
}
