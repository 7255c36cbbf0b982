/* Reductions on GPU buffers give the same bits as on the host. */
#include "../collective.h"
#include "memory.h"

/* Random bytes with many zeros, or floats whose sums depend on the order. */
static void *operand(size_t bytes, MPI_Datatype type) {
  static uint64_t state;
  state += rank + 1;
  unsigned char *data = malloc(bytes);
  int floats = type == MPI_FLOAT || type == MPI_C_FLOAT_COMPLEX || type == MPI_2REAL;
  int doubles = type == MPI_DOUBLE || type == MPI_C_DOUBLE_COMPLEX || type == MPI_2DOUBLE_PRECISION;
  for (size_t at = 0; at < bytes; at += floats ? sizeof(float) : doubles ? sizeof(double) : 1) {
    double value = random_below(&state, 1 << 30) / 3e8 - 1.5;
    if (floats) *(float *)(data + at) = value;
    else if (doubles) *(double *)(data + at) = value;
    else data[at] = (at / 8 >> rank) % 2 ? 0 : random_below(&state, 256);
  }
#ifdef MPIX_BFLOAT16
  /* Below 2, so that no NaN arises. */
  if (type == MPIX_BFLOAT16 || type == MPIX_C_FLOAT16 || type == MPI_COMPLEX4)
    for (size_t at = 1; at < bytes; at += 2) data[at] &= 0xbf;
#endif
  return data;
}

enum { ALLREDUCE, REDUCE, SCAN, EXSCAN, REDUCE_SCATTER, CALLS };
static int call, input_skew;
#define EACH_CALL() for (call = CALLS - 1; call >= 0 || (call = 0); call--)

static void combine(void *input, void *output, int count, MPI_Datatype type, MPI_Op op) {
  int root = count % ranks, counts[ranks];
  if (in_place && (call != REDUCE || rank == root)) input = MPI_IN_PLACE;
  if (call == ALLREDUCE) EITHER(MPI_Allreduce, MPI_Iallreduce, input, output, count, type, op, WORLD);
  if (call == REDUCE) EITHER(MPI_Reduce, MPI_Ireduce, input, output, count, type, op, root, WORLD);
  if (call == SCAN) EITHER(MPI_Scan, MPI_Iscan, input, output, count, type, op, WORLD);
  if (call == EXSCAN) EITHER(MPI_Exscan, MPI_Iexscan, input, output, count, type, op, WORLD);
  for (int i = 0; i < ranks; i++) counts[i] = i == root && ranks > 1 ? 0 : count / ranks;
  if (call == REDUCE_SCATTER) EITHER(MPI_Reduce_scatter, MPI_Ireduce_scatter, input, output, counts, type, op, WORLD);
}

static void compare(Kind from, Kind to, int count, MPI_Datatype type, MPI_Op op, int skew) {
  MPI_Aint lower, extent;
  MPI_Type_get_extent(type, &lower, &extent);
  size_t bytes = count * extent;
  void *input = operand(bytes, type),
       *wanted = in_place ? memcpy(malloc(bytes), input, bytes) : calloc(1, bytes);
  Memory mine = place(from, input, bytes, input_skew), result = place(to, wanted, bytes, skew);
  combine(input, wanted, count, type, op);
  combine(mine.at, result.at, count, type, op);
  void *got = taken(result);
  if (memcmp(got, wanted, bytes))
    FAIL("call %d, kinds %d and %d, %d items of %ld bytes, skew %d", call, from, to, count, (long)extent, skew);
  free(got), free(input), free(wanted), release(mine);
}

TEST(every_operation_and_type) {
  const MPI_Op ops[] = {MPI_SUM, MPI_PROD, MPI_MIN,  MPI_MAX, MPI_LAND,
                        MPI_LOR, MPI_LXOR, MPI_BAND, MPI_BOR, MPI_BXOR};
  const struct {
    MPI_Datatype type;
    int ops;
  } types[] = {{MPI_INT8_T, 10},  {MPI_UINT8_T, 10},  {MPI_INT16_T, 10},       {MPI_UINT16_T, 10},
               {MPI_INT32_T, 10}, {MPI_UINT32_T, 10}, {MPI_INT64_T, 10},       {MPI_UINT64_T, 10},
               {MPI_FLOAT, 4},    {MPI_DOUBLE, 4},    {MPI_C_FLOAT_COMPLEX, 2},
               {MPI_C_DOUBLE_COMPLEX, 2},
               {MPI_INTEGER16, 4}};
  for (int type = 0; type < LENGTH(types); type++)
    for (int op = 0; op < types[type].ops; op++) compare(DEVICE, DEVICE, 70003, types[type].type, ops[op], 0);
  const MPI_Datatype pairs[] = {MPI_2INT, MPI_FLOAT_INT, MPI_DOUBLE_INT, MPI_LONG_INT,
                                MPI_SHORT_INT, MPI_2REAL, MPI_2DOUBLE_PRECISION};
  for (int pair = 0; pair < 2 * LENGTH(pairs); pair++)
    compare(DEVICE, DEVICE, 70003, pairs[pair / 2], pair % 2 ? MPI_MAXLOC : MPI_MINLOC, 0);
}

TEST(every_call_and_form) {
  EACH_CALL()
    EACH_FORM() {
      compare(DEVICE, DEVICE, 21, MPI_FLOAT, MPI_SUM, 0);
      compare(DEVICE, rank == 1 ? POOLED : DEVICE, 70003, MPI_FLOAT, MPI_SUM, 4 * nonblocking);
      Kind kind = rank == in_place ? HOST : DEVICE;
      compare(kind, kind, nonblocking ? 21 : 600011, MPI_FLOAT, MPI_SUM, 0);
    }
  nonblocking = in_place = 0;
}

#if MPI_VERSION >= 4
TEST(persistent_calls) {
  enum { COUNT = 70003 };
  Memory mine = ints(DEVICE, COUNT, rank, 0), result = ints(DEVICE, COUNT, BLANK, 0);
  MPI_Request request;
  MPI_Scan_init(mine.at, result.at, COUNT, MPI_INT, MPI_SUM, WORLD, MPI_INFO_NULL, &request);
  for (int round = 0; round < 3; round++) {
    CUDA(cuMemsetD32_v2, result.at, 0, (size_t)COUNT);
    MPI_Start(&request);
    MPI_Wait(&request, MPI_STATUS_IGNORE);
  }
  MPI_Request_free(&request);
  int *got = taken(result);
  CHECK_EACH(got, COUNT, pattern_sum(rank + 1, i));
  free(got), release(mine);
}
#endif

TEST(every_size_form_and_alignment) {
  EACH_FORM()
    EACH_COUNT(count) compare(DEVICE, DEVICE, count, MPI_FLOAT, MPI_SUM, 0);
  EACH_FORM()
    for (int skew = 1; skew <= 8; skew *= 2)
      compare(DEVICE, DEVICE, 20011, MPI_DOUBLE, MPI_SUM, rank % 2 * skew);
}

/* Buffers are off alignment on no rank or one or all, by the same distance or by different ones. */
static void compare_skews(int count, MPI_Datatype type, MPI_Op op, int step) {
  const int skews[][2] = {{1, 0}, {1, 1}, {7, 31}, {rank, rank + 1}, {0, 2 * (rank == 0)}};
  for (int i = 0; i < LENGTH(skews); i++) {
    input_skew = step * skews[i][0];
    compare(DEVICE, DEVICE, count, type, op, step * skews[i][1]);
  }
  input_skew = 0;
}

TEST(every_kernel_at_every_alignment) {
  for (int *count = (int[]){3, 1001, 300007, 0}; *count; count++)
    for (int scatters = 0; scatters < 2; scatters++) {
      call = scatters ? REDUCE_SCATTER : ALLREDUCE, nonblocking = *count % 7 == 1, in_place = 0;
      compare_skews(*count, MPI_FLOAT, MPI_SUM, 4), compare_skews(*count, MPI_DOUBLE, MPI_SUM, 8);
      compare_skews(*count, MPI_INT16_T, MPI_MAX, 1), compare_skews(*count, MPI_C_DOUBLE_COMPLEX, MPI_PROD, 8);
#ifdef MPIX_BFLOAT16
      compare_skews(*count, MPIX_BFLOAT16, MPI_SUM, 2);
#endif
    }
  call = nonblocking = 0;
}

TEST(every_kind_of_memory) {
  EACH_FORM()
    EACH_KIND(kind) {
      int count = nonblocking ? 3 : 50021;
      compare(kind, kind, count, MPI_FLOAT, MPI_SUM, 0);
      compare(kind, DEVICE, count, MPI_FLOAT, MPI_SUM, 0);
      for (int odd_one = 0; odd_one < 2; odd_one++) {
        Kind mine = rank == odd_one ? kind : DEVICE;
        compare(mine, mine, count, MPI_FLOAT, MPI_SUM, 0);
      }
    }
  nonblocking = in_place = 0;
}

TEST(longer_than_staging) {
  compare(DEVICE, DEVICE, 9000011, MPI_FLOAT, MPI_SUM, 0);
  compare(rank % 2 ? POOLED : DEVICE, DEVICE, 9000011, MPI_FLOAT, MPI_SUM, 0);
  compare(DEVICE, DEVICE, 3000017, MPI_DOUBLE_INT, MPI_MAXLOC, 0);
}

static void subtract(void *input, void *in_out, int *count, MPI_Datatype *type) {
  (void)type;
  for (int i = 0; i < *count; i++) ((double *)in_out)[i] = ((double *)input)[i] - ((double *)in_out)[i];
}

TEST(user_operations_and_derived_types) {
  MPI_Op op;
  MPI_Datatype spaced;
  MPI_Op_create(subtract, 0, &op);
  MPI_Type_vector(3, 2, 5, MPI_INT, &spaced);
  MPI_Type_commit(&spaced);
  EACH_FORM() {
    compare(DEVICE, DEVICE, 20011, MPI_DOUBLE, op, 0);
    compare(DEVICE, DEVICE, 20011, spaced, MPI_SUM, 0);
  }
  MPI_Op_free(&op), MPI_Type_free(&spaced);
}

TEST(several_at_once_and_repeated) {
  enum { COUNT = 20011, AT_ONCE = 3, ROUNDS = 40 };
  Memory sums[AT_ONCE];
  MPI_Request requests[AT_ONCE];
  for (int i = 0; i < AT_ONCE; i++) sums[i] = ints(i ? DEVICE : POOLED, COUNT, BLANK, 0);
  for (int round = 0; round < ROUNDS; round++) {
    for (int i = 0; i < AT_ONCE; i++) {
      CUDA(cuMemsetD32_v2, sums[i].at, pattern(rank, round + i), (size_t)COUNT);
      MPI_Iallreduce(MPI_IN_PLACE, sums[i].at, COUNT, MPI_INT, MPI_SUM, WORLD, &requests[i]);
    }
    MPI_Waitall(AT_ONCE, requests, MPI_STATUSES_IGNORE);
    for (int which = 0; which < AT_ONCE; which++) {
      int got[COUNT];
      gpu_copy(got, sums[which].at, sizeof got);
      CHECK_EACH(got, COUNT, pattern_sum(ranks, round + which));
    }
  }
  for (int i = 0; i < AT_ONCE; i++) release(sums[i]);
}

TEST(reduce_scan_and_reduce_scatter) {
  enum { COUNT = 20011 };
  Memory mine = ints(DEVICE, COUNT * ranks, rank, 0), results[3];
  for (int i = 0; i < 3; i++) results[i] = ints(DEVICE, COUNT, BLANK, 0);
  MPI_Reduce(mine.at, results[0].at, COUNT, MPI_INT, MPI_SUM, 0, WORLD);
  MPI_Scan(mine.at, results[1].at, COUNT, MPI_INT, MPI_SUM, WORLD);
  MPI_Reduce_scatter_block(mine.at, results[2].at, COUNT, MPI_INT, MPI_SUM, WORLD);
  int *reduced = taken(results[0]), *scanned = taken(results[1]), *scattered = taken(results[2]);
  CHECK_EACH(reduced, COUNT, rank ? BLANK : pattern_sum(ranks, i));
  CHECK_EACH(scanned, COUNT, pattern_sum(rank + 1, i));
  CHECK_EACH(scattered, COUNT, pattern_sum(ranks, rank * COUNT + i));
  free(reduced), free(scanned), free(scattered), release(mine);
}

TEST(reduce_scatter_has_the_hosts_bits) {
  EACH_FORM()
    for (int count = 20011; count < 9000000; count *= 200) {
      size_t bytes = count * sizeof(float);
      void *input = operand(bytes * ranks, MPI_FLOAT), *wanted = malloc(bytes);
      Memory mine = place(rank == 1 ? POOLED : DEVICE, input, bytes * ranks, 0), result = place(DEVICE, input, bytes, 0);
      MPI_Reduce_scatter_block(input, wanted, count, MPI_FLOAT, MPI_SUM, WORLD);
      EITHER(MPI_Reduce_scatter_block, MPI_Ireduce_scatter_block, in_place ? MPI_IN_PLACE : mine.at,
             in_place ? mine.at : result.at, count, MPI_FLOAT, MPI_SUM, WORLD);
      void *got = taken(in_place ? mine : result);
      if (memcmp(got, wanted, bytes)) FAIL("%d items", count);
      free(got), free(input), free(wanted), release(in_place ? result : mine);
    }
  nonblocking = in_place = 0;
}

#ifdef MPIX_BFLOAT16
TEST(short_floats) {
  for (MPI_Op *op = (MPI_Op[]){MPI_SUM, MPI_PROD, MPI_MIN, MPI_MAX, MPI_OP_NULL}; *op != MPI_OP_NULL; op++) {
    compare(DEVICE, DEVICE, 70003, MPIX_C_FLOAT16, *op, 0);
    compare(DEVICE, DEVICE, 70003, MPIX_BFLOAT16, *op, 0);
  }
  compare(DEVICE, DEVICE, 70003, MPI_COMPLEX4, MPI_SUM, 0);
  compare(DEVICE, DEVICE, 70003, MPI_COMPLEX4, MPI_PROD, 0);
}
#endif
