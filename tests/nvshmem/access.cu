// Puts, gets, atomics, signals and waits, in all their forms.

#include <unistd.h>

#include "check.cuh"

static char pattern(int pe, size_t i) { return (char)(i * 7 + i / 251 + pe * 13 + 1); }

void bytes_at_any_alignment() {
  const size_t ROOM = 70100;
  char *source = allocate<char>(ROOM), *dest = allocate<char>(ROOM);
  int next = NEXT;
  fill(source, ROOM, [](size_t i) { return pattern(ME, i); });
  const size_t CASES[][3] = {{0, 0, 0},     {1, 2, 1},   {3, 3, 17},      {4, 8, 1000},
                             {5, 21, 4099}, {1, 0, 333}, {16, 32, 70001}, {32, 16, 69008}};
  for (Form form : FORMS) {
    for (auto &sizes : CASES) {
      size_t to = sizes[0], from = sizes[1], len = sizes[2];
      auto expected = [&](int pe) {
        return [=](size_t i) { return i - to < len ? pattern(pe, i - to + from) : 0; };
      };
      fill(dest, ROOM, [](size_t) { return 0; });
      CALL(form, putmem_nbi, dest + to, source + from, len, next);
      CHECK(holds(dest, ROOM, expected(PREVIOUS)));
      CALL(form, getmem, dest + to, source + from, len, next);
      CHECK(holds(dest, ROOM, expected(next)));
    }
  }
}

void strides() {
  long *source = allocate<long>(1000), *dest = allocate<long>(1000);
  int next = NEXT;
  fill(source, 1000, [](size_t i) { return ME * 1000 + i; });
  for (Form form : FORMS) {
    fill(dest, 1000, [](size_t) { return -1; });
    CALL(form, long_iput, dest, source, 3, 2, 70, next);
    CHECK(holds(dest, 1000, [](long i) { return i % 3 == 0 && i < 210 ? PREVIOUS * 1000 + i / 3 * 2 : -1; }));
    CALL(form, iget128, dest, source, 1, 2, 105, next);
    CHECK(holds(dest, 210, [](long i) { return NEXT * 1000 + i / 2 * 4 + i % 2; }));
  }
}

void single_elements() {
  short *shorts = allocate<short>(2048);
  double *number = allocate<double>(1);
  run(2, 1024,
      [=] __device__ { nvshmem_short_p(shorts + blockIdx.x * 1024 + threadIdx.x, ME - threadIdx.x, NEXT); });
  run(1, 1024,
      [=] __device__ { CHECK(nvshmem_short_g(shorts + 1024 + threadIdx.x, NEXT) == ME - (int)threadIdx.x); });
  nvshmem_double_p(number, ME + 0.5, NEXT);
  settle();
  CHECK(nvshmem_double_g(number, NEXT) == ME + 0.5 &&
        nvshmemx_double_g_on_stream(number, ME, 0) == PREVIOUS + 0.5);
}

void other_kinds_of_local_memory() {
  int *array = allocate<int>(64), pageable[64];
  run(1, 64, [=] __device__ {
    __shared__ int shared[64];
    shared[threadIdx.x] = ME + threadIdx.x;
    nvshmemx_int_put_block(array, shared, 64, NEXT);
    nvshmemx_barrier_all_block();
    int local[5];
    nvshmem_int_get(local, array + 3, 5, NEXT);
    CHECK(local[4] == ME + 7);
  });
  nvshmem_int_get(pageable, array, 64, NEXT);
  CHECK(pageable[63] == ME + 63);
  settle();
  nvshmem_int_put(array, pageable + 1, 1, ME ? 0 : PES - 1);
  CHECK(nvshmemx_buffer_register(pageable, sizeof pageable) == 0);
  nvshmem_int_iget(pageable, array + 10, 2, 1, 3, NEXT);
  CHECK(pageable[4] == ME + 12 && nvshmemx_buffer_unregister(pageable) == 0);
}

void atomics() {
  unsigned *small = allocate<unsigned>(4), *seen = allocate<unsigned>(PES * 300);
  long *large = allocate<long>(2);
  float *real = allocate<float>(1);
  run(3, 100, [=] __device__ {
    nvshmem_uint_atomic_inc(seen + nvshmem_uint_atomic_fetch_inc(small, 0), 0);
    nvshmem_long_atomic_add(large, -(1l << 33), 0);
    if (blockIdx.x == 0 && threadIdx.x < 3) nvshmem_uint_atomic_xor(small + 1, 1u << threadIdx.x, NEXT);
  });
  CHECK(holds(seen, PES * 300, [](size_t) { return ME == 0; }));
  CHECK(nvshmem_long_atomic_fetch(large, 0) == -(300l * PES << 33));
  run(1, 1, [=] __device__ {
    CHECK(nvshmem_uint_atomic_fetch_and(small + 1, 5, NEXT) == 7 &&
          nvshmem_uint_atomic_fetch_or(small + 1, 8, NEXT) == 5);
    CHECK(nvshmem_long_atomic_compare_swap(large + 1, 1, 2, NEXT) == 0);
    CHECK(nvshmem_long_atomic_compare_swap(large + 1, 0, -3, NEXT) == 0);
    nvshmem_float_atomic_set(real, 1.5f, NEXT);
    nvshmem_fence();
    CHECK(nvshmem_float_atomic_swap(real, 2.5f, NEXT) == 1.5f);
  });
  CHECK(nvshmem_uint_atomic_fetch_add(small + 1, 1, NEXT) == 13 &&
        nvshmem_float_atomic_fetch(real, NEXT) == 2.5f);
  CHECK(nvshmem_long_atomic_compare_swap(large + 1, -3, 4, NEXT) == -3 &&
        nvshmem_long_g(large + 1, NEXT) == 4);
}

// A token goes round the ring. Whoever sees the signal must see the data, though it has read the old data
// before.
void data_arrives_before_its_signal() {
  const int COUNT = 3000, LAPS = 100;
  int *inbox = allocate<int>(COUNT), *outbox = allocate<int>(COUNT);
  uint64_t *signal = allocate<uint64_t>(1);
  run(1, 200, [=] __device__ {
    for (int lap = 1; lap <= LAPS; lap++) {
      int awaited = ME == 0 ? lap - 1 : lap;
      if (threadIdx.x == 0) CHECK(nvshmem_signal_wait_until(signal, NVSHMEM_CMP_GE, awaited) == awaited);
      __syncthreads();
      for (int i = threadIdx.x; i < COUNT; i += blockDim.x) {
        CHECK(inbox[i] == awaited * i);
        outbox[i] = lap * i;
      }
      if (lap % 2) nvshmemx_int_put_signal_block(inbox, outbox, COUNT, signal, lap, NVSHMEM_SIGNAL_SET, NEXT);
      else nvshmemx_int_put_signal_nbi_block(inbox, outbox, COUNT, signal, 1, NVSHMEM_SIGNAL_ADD, NEXT);
    }
  });
  CHECK(nvshmem_signal_fetch(signal) == LAPS);
}

void signals_on_a_stream() {
  const size_t MOST = 100000;
  int *source = allocate<int>(MOST), *dest = allocate<int>(MOST), *copy = allocate<int>(MOST), signals = 0;
  uint64_t *signal = allocate<uint64_t>(1);
  for (size_t count : {(size_t)5, MOST}) {
    fill(source, count, [&](size_t i) { return ME + i + count; });
    nvshmemx_int_put_signal_on_stream(dest, source, count, signal, 1, NVSHMEM_SIGNAL_ADD, NEXT, 0);
    nvshmemx_signal_wait_until_on_stream(signal, NVSHMEM_CMP_EQ, ++signals, 0);
    nvshmemx_int_get_on_stream(copy, dest, count, ME, 0);
    CHECK(holds(copy, count, [&](size_t i) { return PREVIOUS + i + count; }));
  }
  nvshmemx_int_p_on_stream(dest, -5, NEXT, 0);
  nvshmemx_int_wait_until_on_stream(dest, NVSHMEM_CMP_LT, 0, 0);
}

// Both make the driver wait for running kernels, and hold up the program's other threads meanwhile.
void loading_and_freeing_while_a_stream_waits() {
  uint64_t *signal = allocate<uint64_t>(1), *other;
  cudaMalloc(&other, 1 << 24);
  for (uint64_t round : {1, 2}) {
    if (ME == 0) usleep(50000), nvshmemx_signal_op_on_stream(signal, round, NVSHMEM_SIGNAL_SET, NEXT, 0);
    nvshmemx_signal_wait_until_on_stream(signal, NVSHMEM_CMP_EQ, round, 0);
    if (ME != 0) nvshmemx_signal_op_on_stream(signal, round, NVSHMEM_SIGNAL_SET, NEXT, 0);
    if (round == 1) kernel<<<1, 1>>>([=] __device__ { *other = *signal; });
    else cudaFree(other);
    CHECK(holds(signal, 1, [=](size_t) { return round; }));
  }
}

void waits_and_tests() {
  int *words = allocate<int>(4);
  run(1, 1, [=] __device__ {
    int status[] = {0, 1, 0, 0}, nobody[] = {1, 1, 1, 1}, values[] = {-1, 9, 0, -4};
    size_t found[4];
    CHECK(!nvshmem_int_test(words, NVSHMEM_CMP_NE, 0) &&
          nvshmem_int_test_any(words, 4, nullptr, NVSHMEM_CMP_LT, 0) == SIZE_MAX);
    nvshmem_barrier_all();
    for (int i : {0, 1, 3}) nvshmem_int_p(words + i, -1 - i, NEXT);
    nvshmem_int_wait_until_all_vector(words, 4, status, NVSHMEM_CMP_EQ, values);
    nvshmem_int_wait_until(words + 1, NVSHMEM_CMP_LE, -2);
    CHECK(nvshmem_int_wait_until_any(words, 4, status, NVSHMEM_CMP_LT, -1) == 3);
    CHECK(nvshmem_int_wait_until_some(words, 4, found, status, NVSHMEM_CMP_LT, 0) == 2 && found[0] == 0 &&
          found[1] == 3);
    CHECK(nvshmem_int_test_some_vector(words, 4, found, nullptr, NVSHMEM_CMP_NE, values) == 1 &&
          found[0] == 1);
    CHECK(!nvshmem_int_test_all(words, 4, nullptr, NVSHMEM_CMP_GT, -4) &&
          nvshmem_int_test_all(words, 4, nullptr, NVSHMEM_CMP_GE, -4));
    CHECK(nvshmem_int_wait_until_any(words, 4, nobody, NVSHMEM_CMP_EQ, 7) == SIZE_MAX);
    CHECK(nvshmem_int_wait_until_some(words, 0, found, nullptr, NVSHMEM_CMP_EQ, 7) == 0);
  });
}

void pointers() {
  int *word = allocate<int>(1), *there = (int *)nvshmem_ptr(word, NEXT);
  CHECK((there != nullptr) ==
        (nvshmem_team_translate_pe(NVSHMEM_TEAM_WORLD, NEXT, NVSHMEM_TEAM_SHARED) >= 0));
  CHECK(nvshmem_ptr(word, ME) == word && !nvshmem_ptr(word, PES) && !nvshmem_ptr(&word, ME));
  run(1, 1, [=] __device__ {
    CHECK(nvshmem_ptr(word, NEXT) == there);
    if (there) *there = ME + 1;
    else nvshmem_int_p(word, ME + 1, NEXT);
  });
  CHECK(holds(word, 1, [](size_t) { return PREVIOUS + 1; }));
}

// The heap grows in pieces, and a transfer may cross from one to the next.
void a_growing_heap() {
  const size_t COUNT = 12 << 20;
  int *source = allocate<int>(COUNT), *dest = (int *)nvshmem_align(1 << 24, COUNT * sizeof(int));
  CHECK((size_t)dest % (1 << 24) == 0 && !nvshmem_malloc(0));
  fill(source, COUNT, [](size_t i) { return ME + i; });
  nvshmem_int_get(dest, source, COUNT, NEXT);
  CHECK(holds(dest, COUNT, [](size_t i) { return NEXT + i; }));
  nvshmem_free(source);
  CHECK(holds(allocate<int>(COUNT), COUNT, [](size_t) { return 0; }));
}

void a_registered_buffer() {
  const size_t SIZE = 4 << 20;
  CUmemAllocationProp properties = {
      CU_MEM_ALLOCATION_TYPE_PINNED, CU_MEM_HANDLE_TYPE_POSIX_FILE_DESCRIPTOR, {CU_MEM_LOCATION_TYPE_DEVICE}};
  cudaGetDevice(&properties.location.id);
  CUmemAccessDesc access = {properties.location, CU_MEM_ACCESS_FLAGS_PROT_READWRITE};
  CUmemGenericAllocationHandle memory;
  CUdeviceptr buffer;
  CHECK(!cuMemCreate(&memory, SIZE, &properties, 0) && !cuMemAddressReserve(&buffer, SIZE, 0, 0, 0));
  CHECK(!cuMemMap(buffer, SIZE, 0, memory, 0) && !cuMemSetAccess(buffer, SIZE, &access, 1));
  int *symmetric = (int *)nvshmemx_buffer_register_symmetric((void *)buffer, SIZE, 0);
  CHECK(symmetric);
  run(1, 1, [=] __device__ { nvshmem_int_p(symmetric + SIZE / 4 - 1, ME + 1, NEXT); });
  CHECK(nvshmemx_buffer_unregister_symmetric(symmetric, SIZE) == 0);
  CHECK(holds((int *)buffer + SIZE / 4 - 1, 1, [](size_t) { return PREVIOUS + 1; }));
}

int main(int count, char **arguments) {
  return run_tests(count, arguments,
                   {TEST(pointers), TEST(bytes_at_any_alignment), TEST(strides), TEST(single_elements),
                    TEST(other_kinds_of_local_memory), TEST(atomics), TEST(data_arrives_before_its_signal),
                    TEST(signals_on_a_stream), TEST(loading_and_freeing_while_a_stream_waits),
                    TEST(waits_and_tests), TEST(a_growing_heap), TEST(a_registered_buffer)});
}
