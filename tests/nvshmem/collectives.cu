// Teams and collectives, in all their forms.

#include <algorithm>

#include "check.cuh"

// The world, and every other PE from the last one down.
static std::vector<nvshmem_team_t> teams() {
  nvshmem_team_t half;
  CHECK(nvshmem_team_split_strided(NVSHMEM_TEAM_WORLD, PES - 1, -2, (PES + 1) / 2, nullptr, 0, &half) == 0);
  return {NVSHMEM_TEAM_WORLD, half};
}

static int world_pe(nvshmem_team_t team, int member) {
  return nvshmem_team_translate_pe(team, member, NVSHMEM_TEAM_WORLD);
}

void rows_and_columns() {
  for (int round = 0; round < 3; round++) {
    nvshmem_team_t row, column;
    CHECK(nvshmem_team_split_2d(NVSHMEM_TEAM_WORLD, 2, nullptr, 0, &row, nullptr, 0, &column) == 0);
    CHECK(nvshmem_team_my_pe(row) == ME % 2 && nvshmem_team_my_pe(column) == ME / 2);
    run(1, 1, [=] __device__ {
      CHECK(nvshmem_team_my_pe(row) == ME % 2 && nvshmem_team_n_pes(NVSHMEM_TEAM_INVALID) == -1);
      CHECK(nvshmem_team_translate_pe(row, ME % 2, column) == ME / 2);
      for (int i = 0; i <= round; i++) CHECK(nvshmem_barrier(row) == 0 && nvshmem_team_sync(column) == 0);
    });
    nvshmem_team_destroy(row);
    nvshmem_team_destroy(column);
  }
}

void barriers_complete_puts() {
  int *words = allocate<int>(100);
  run(1, 100, [=] __device__ {
    for (int round = 1; round <= 50; round++) {
      nvshmem_int_p(words + threadIdx.x, round, NEXT);
      nvshmemx_barrier_all_block();
      CHECK(words[99 - threadIdx.x] == round);
      __syncthreads();
      if (threadIdx.x < 32) nvshmemx_sync_all_warp();
      __syncthreads();
    }
  });
}

void a_kernels_barrier_meets_a_streams() {
  int *word = allocate<int>(1), *seen = allocate<int>(4);
  for (int round = 0; round < 4; round++) {
    nvshmemx_int_p_on_stream(word, round + 1, NEXT, 0);
    if (ME % 2 == round % 2) kernel<<<1, 40>>>([] __device__ { nvshmemx_barrier_all_block(); });
    else nvshmemx_barrier_all_on_stream(0);
    nvshmemx_int_get_on_stream(seen + round, word, 1, ME, 0);
    nvshmemx_sync_all_on_stream(0);
  }
  CHECK(holds(seen, 4, [](size_t i) { return i + 1; }));
}

void spreading() {
  const size_t MOST = 40001;
  short *source = allocate<short>(MOST * PES), *dest = allocate<short>(MOST * PES);
  fill(source, MOST * PES, [](size_t i) { return ME * 1000 + i % 997; });
  for (nvshmem_team_t team : teams()) {
    int me = nvshmem_team_my_pe(team), size = std::max(nvshmem_team_n_pes(team), 0);
    for (Form form : FORMS) {
      for (size_t count : {(size_t)3, form == THREAD ? 100 : MOST}) {
        auto from = [&](int member, size_t i) { return world_pe(team, member) * 1000 + i % 997; };
        // PEs outside the team still meet the others in `run`.
        if (size) CALL(form, short_broadcast, team, dest, source, count, size - 1);
        else if (form < HOST) settle();
        CHECK(holds(dest, size ? count : 0, [&](size_t i) { return from(size - 1, i); }));
        if (size) CALL(form, short_fcollect, team, dest, source, count);
        else if (form < HOST) settle();
        CHECK(holds(dest, count * size, [&](size_t i) { return from(i / count, i % count); }));
        if (size) CALL(form, short_alltoall, team, dest, source, count);
        else if (form < HOST) settle();
        CHECK(holds(dest, count * size, [&](size_t i) { return from(i / count, me * count + i % count); }));
      }
    }
  }
}

void sums_of_any_length() {
  const size_t MOST = 300007;
  int *source = allocate<int>(MOST * PES + 1), *dest = allocate<int>(MOST + 1);
  int pes = PES, triangle = pes * (pes - 1) / 2, me = ME;
  for (Form form : FORMS) {
    for (size_t count : {(size_t)1, (size_t)7, (size_t)1023, form < BLOCK ? 1500 : MOST}) {
      int *shifted = source + (count == 1023);
      fill(shifted, count * pes, [&](size_t i) { return me + i; });
      CALL(form, int_sum_reducescatter, NVSHMEM_TEAM_WORLD, dest, shifted, count);
      CHECK(holds(dest, count, [&](size_t i) { return triangle + pes * (me * count + i); }));
      CALL(form, int_sum_reduce, NVSHMEM_TEAM_WORLD, shifted, shifted, count);
      CHECK(holds(shifted, count * pes, [&](size_t i) { return i < count ? triangle + pes * i : me + i; }));
    }
  }
}

#define REDUCTION(name, T, op, combined)                                                                     \
  for (Form form : {BLOCK, STREAM}) {                                                                        \
    for (size_t count : {5, 2001}) {                                                                         \
      auto value = [](int pe, size_t i) {                                                                    \
        return (T)(float)((int)((i + 2 * pe) % 5) - ((T) - 1.f < (T)0.f ? 2 : 0));                           \
      };                                                                                                     \
      fill((T *)source, count, [&](size_t i) { return value(ME, i); });                                      \
      CALL(form, name##_##op##_reduce, NVSHMEM_TEAM_WORLD, (T *)dest, (T *)source, count);                   \
      CHECK(holds((T *)dest, count, [&](size_t i) {                                                          \
        T a = value(0, i), b;                                                                                \
        for (int pe = 1; pe < PES; pe++) b = value(pe, i), a = combined;                                     \
        return a;                                                                                            \
      }));                                                                                                   \
    }                                                                                                        \
  }

void each_kind_of_number() {
  double *source = allocate<double>(2001), *dest = allocate<double>(2001);
  REDUCTION(int8, int8_t, min, std::min(a, b))
  REDUCTION(short, short, prod, a *b)
  REDUCTION(int32, int32_t, xor, a ^ b)
  REDUCTION(long, long, max, std::max(a, b))
  REDUCTION(float, float, min, std::min(a, b))
  REDUCTION(double, double, prod, a *b)
  REDUCTION(half, __half, sum, (float)a + (float)b)
  REDUCTION(bfloat16, __nv_bfloat16, max, std::max((float)a, (float)b))
  run(1, 64, [=] __device__ {
    if (threadIdx.x == 0) *(double2 *)source = make_double2(-abs(ME - PES / 2), ME);
    nvshmemx_double2_maxloc_reduce_block(NVSHMEM_TEAM_WORLD, (double2 *)dest, (double2 *)source, 1);
    CHECK(dest[0] == 0 && dest[1] == PES / 2);
  });
}

// Back to back, short and long in turn, with nothing else to keep the PEs in step.
void a_captured_graph_replays() {
  const size_t COUNT = 50000;
  const int REPLAYS = 20;
  unsigned *values = allocate<unsigned>(COUNT), once = 1, thrice = 1;
  fill(values, COUNT, [](size_t) { return 1; });
  cudaStream_t stream;
  cudaGraph_t graph;
  cudaGraphExec_t replay;
  CHECK(!cudaStreamCreate(&stream) && !cudaStreamBeginCapture(stream, cudaStreamCaptureModeGlobal));
  for (size_t count : {(size_t)3, (size_t)3, COUNT})
    nvshmemx_uint_sum_reduce_on_stream(NVSHMEM_TEAM_WORLD, values, values, count, stream);
  nvshmemx_barrier_all_on_stream(stream);
  CHECK(!cudaStreamEndCapture(stream, &graph) && !cudaGraphInstantiateWithFlags(&replay, graph, 0));
  for (int i = 1; i <= REPLAYS; i++) {
    CHECK(!cudaGraphLaunch(replay, stream));
    once *= PES, thrice *= PES * PES * PES;
    if (i == 2 || i == REPLAYS) CHECK(holds(values, COUNT, [&](size_t i) { return i < 3 ? thrice : once; }));
  }
}

// The library replays a call that is repeated.
void the_same_call_many_times() {
  unsigned *values = allocate<unsigned>(2), expected = 1;
  fill(values, 2, [](size_t) { return 1; });
  for (int i = 0; i < 30; i++, expected *= PES) {
    nvshmemx_uint_sum_reduce_on_stream(NVSHMEM_TEAM_WORLD, values, values, 1, 0);
    nvshmemx_barrier_all_on_stream(0);
    nvshmem_uint_atomic_inc(values + 1, NEXT);
  }
  nvshmem_barrier_all();
  CHECK(holds(values, 2, [&](size_t i) { return i == 0 ? expected : 31; }));
}

int main(int count, char **arguments) {
  return run_tests(count, arguments,
                   {TEST(rows_and_columns), TEST(barriers_complete_puts),
                    TEST(a_kernels_barrier_meets_a_streams), TEST(spreading), TEST(sums_of_any_length),
                    TEST(each_kind_of_number), TEST(a_captured_graph_replays),
                    TEST(the_same_call_many_times)});
}
