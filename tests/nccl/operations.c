/* Every operation, type and reduction; groups, streams and graphs; and derived communicators.
 * Its argument is the number of ranks. */
#include "numbers.h"

enum { LONG = 5000001 };
static int *send, *receive, *host;

/* Operations past the built-in ones are pre-multiplied sums, with the scalar on the GPU and on the host. */
static void reduce_one_way(int type, int op, int count, int skew) {
  size_t bytes = TYPES[type].bytes, period = 211;
  uint64_t expected[period], factor = sample(type, rank, 999);
  int divides_first = type == ncclHalf || type >= ncclFloat8e4m3;
  for (size_t i = 0; i < period; i++) {
    uint64_t values[size];
    for (int r = 0; r < size; r++) {
      values[r] = sample(type, r, i);
      if (r == rank) memcpy((char *)host + i * bytes, &values[r], bytes);
      if (op > ncclAvg) values[r] = combine(type, ncclProd, values[r], sample(type, r, 999));
      if (op == ncclAvg && divides_first) values[r] = share(type, values[r]);
    }
    expected[i] = tree(type, op < ncclAvg ? op : ncclSum, values);
    if (op == ncclAvg && !divides_first) expected[i] = share(type, expected[i]);
  }
  for (size_t i = period * bytes; i < count * bytes; i++) ((char *)host)[i] = ((char *)host)[i - period * bytes];
  ((char *)host)[count * bytes] = 77;
  char *data = (char *)send + skew * bytes;
  copy(data, host, count * bytes + 1);

  ncclRedOp_t handle = op;
  if (op > ncclAvg) {
    ncclScalarResidence_t residence = op - ncclNumOps;
    copy(receive, &factor, 8);
    NCCL(ncclRedOpCreatePreMulSum(&handle, residence ? (void *)&factor : receive, type, residence, comm));
  }
  NCCL(ncclAllReduce(data, data, count, type, handle, comm, stream));
  if (op > ncclAvg) NCCL(ncclRedOpDestroy(handle, comm));
  copy(host, data, count * bytes + 1);
  for (int i = 0; i < count; i++)
    if (memcmp((char *)host + i * bytes, &expected[i % period], bytes)) {
      fprintf(stderr, "type %d, operation %d: element %d of %d is wrong\n", type, op, i, count);
      exit(1);
    }
  REQUIRE(((char *)host)[count * bytes] == 77);
}

static int value(int rank, size_t index) { return index * 3 + rank * 1000003; }
static int total(size_t index) { return (unsigned)size * index * 3 + size * (size - 1) / 2 * 1000003; }

static void fill(size_t count) {
  for (size_t i = 0; i < count; i++) host[i] = value(rank, i);
  copy(send, host, count * 4);
}

#define EXPECT(buffer, count, expected)                                                                      \
  do {                                                                                                       \
    copy(host, buffer, 4 * (size_t)(count));                                                                 \
    for (size_t i = 0; i < (count); i++) REQUIRE(host[i] == (expected));                                     \
  } while (0)

static void collectives(size_t n) {
  int root = n % size;
  fill(n * size);
  NCCL(ncclAllReduce(send, receive + 1, n, ncclInt, ncclSum, comm, stream));
  EXPECT(receive + 1, n, total(i));
  NCCL(ncclReduce(send, rank == root ? receive : NULL, n, ncclInt, ncclSum, root, comm, stream));
  if (rank == root) EXPECT(receive, n, total(i));
  NCCL(ncclBroadcast(send, receive, n, ncclInt, root, comm, stream));
  EXPECT(receive, n, value(root, i));
  NCCL(ncclAlltoAll(send, receive, n, ncclInt, comm, stream));
  EXPECT(receive, n * size, value(i / n, rank * n + i % n));
  NCCL(ncclGather(send, receive, n, ncclInt, root, comm, stream));
  if (rank == root) EXPECT(receive, n * size, value(i / n, i % n));
  NCCL(ncclScatter(send, receive, n, ncclInt, root, comm, stream));
  EXPECT(receive, n, value(root, rank * n + i));

  int next = (rank + 1) % size, previous = (rank + size - 1) % size;
  NCCL(ncclGroupStart());
  NCCL(ncclRecv(receive, n, ncclInt, previous, comm, stream));
  NCCL(ncclSend(send, n, ncclInt, next, comm, stream));
  NCCL(ncclGroupEnd());
  EXPECT(receive, n, value(previous, i));

  NCCL(ncclReduceScatter(send, send + rank * n, n, ncclInt, ncclSum, comm, stream));
  NCCL(ncclAllGather(send + rank * n, send, n, ncclInt, comm, stream));
  EXPECT(send, n * size, total(i));
}

/* As in a pipeline: one rank groups a send and a receive, and the other makes them one after the other. */
static void pipeline(void) {
  if (size < 2 || rank > 1) return;
  fill(LONG);
  if (rank == 0) NCCL(ncclGroupStart());
  NCCL(ncclRecv(receive, LONG, ncclInt, 1 - rank, comm, stream));
  NCCL(ncclSend(rank ? receive : send, LONG, ncclInt, 1 - rank, comm, stream));
  if (rank == 0) NCCL(ncclGroupEnd());
  EXPECT(receive, LONG, value(0, i));
}

static void graphs_and_streams(size_t n) {
  begin_capture();
  NCCL(ncclAllReduce(send, receive, n, ncclInt, ncclSum, comm, stream));
  NCCL(ncclBcast(send, n, ncclInt, size - 1, comm, stream));
  void *graph = end_capture();
  cudaStream_t other = new_stream();
  for (int round = 0; round < 3; round++) {
    fill(n);
    CUDA(cuGraphLaunch, graph, stream);
    EXPECT(receive, n, total(i));
    NCCL(ncclAllReduce(send, receive, n, ncclInt, ncclMax, comm, other));
    NCCL(ncclAllReduce(receive, receive, n, ncclInt, ncclMin, comm, stream));
    EXPECT(receive, n, value(size - 1, i));
  }
}

/* The others wait on the GPU for a rank whose own kernel needs a multiprocessor with nothing else on it. */
static void late_rank_needs_room(void) {
  enum { COUNT = 16000, MOST_SHARED_MEMORY = 97, DYNAMIC_SHARED_MEMORY = 8 };
  void *module, *kernel;
  int bytes;
  CUDA(cuModuleLoadData, &module, ".version 6.0\n.target sm_60\n.address_size 64\n.entry greedy() { ret; }");
  CUDA(cuModuleGetFunction, &kernel, module, "greedy");
  CUDA(cuDeviceGetAttribute, &bytes, MOST_SHARED_MEMORY, 0);
  CUDA(cuFuncSetAttribute, kernel, DYNAMIC_SHARED_MEMORY, bytes);
  fill(COUNT);
  if (rank == 0) {
    usleep(200000);
    CUDA(cuLaunchKernel, kernel, 1, 1, 1, 1024, 1, 1, bytes, stream, NULL, NULL);
  }
  NCCL(ncclAllReduce(send, receive, COUNT, ncclInt, ncclSum, comm, stream));
  EXPECT(receive, COUNT, total(i));
}

static void derived(void) {
  ncclComm_t part, rest;
  ncclConfig_t config = NCCL_CONFIG_INITIALIZER;
  int count, place, excluded = 0;
  fill(1);
  NCCL(ncclCommSplit(comm, rank == 2 ? NCCL_SPLIT_NOCOLOR : rank % 2, -rank, &part, &config));
  REQUIRE((part == NULL) == (rank == 2));
  if (rank % 2) {
    NCCL(ncclCommCount(part, &count));
    NCCL(ncclCommUserRank(part, &place));
    REQUIRE(count == size / 2 && place == count - 1 - rank / 2);
    NCCL(ncclBroadcast(send, receive, 1, ncclInt, 0, part, stream));
    EXPECT(receive, 1, value(2 * count - 1, 0));
  }
  NCCL(ncclCommDestroy(part));
  ncclUniqueId id;
  if (rank == 0) NCCL(ncclGetUniqueId(&id));
  copy(receive, &id, sizeof id);
  NCCL(ncclBcast(receive, sizeof id, ncclChar, 0, comm, stream));
  copy(&id, receive, sizeof id);
  NCCL(ncclCommInitRankScalable(&part, size, rank, 1, &id, &config));
  NCCL(ncclAllReduce(send, receive, 1, ncclInt, ncclSum, part, stream));
  EXPECT(receive, 1, total(0));
  /* The others wait for rank 0, which never makes this call, until they shrink it away. */
  if (rank != 0) {
    ncclResult_t result = ncclAllReduce(send, receive, 1, ncclInt, ncclSum, part, stream);
    REQUIRE(result == ncclSuccess || result == ncclRemoteError);
    NCCL(ncclCommShrink(part, &excluded, 1, &rest, NULL, NCCL_SHRINK_ABORT));
    NCCL(ncclAllReduce(send, receive, 1, ncclInt, ncclMax, rest, stream));
    EXPECT(receive, 1, value(size - 1, 0));
    NCCL(ncclCommDestroy(rest));
  }
  NCCL(ncclAllReduce(send, receive, 1, ncclInt, ncclSum, comm, stream));
  finish();
  NCCL(ncclCommAbort(part));
  if (rank == 0) return;
  NCCL(ncclCommShrink(comm, &excluded, 1, &rest, NULL, NCCL_SHRINK_DEFAULT));
  NCCL(ncclAllReduce(send, receive, 1, ncclInt, ncclMin, rest, stream));
  NCCL(ncclCommFinalize(rest));
  EXPECT(receive, 1, value(1, 0));
  NCCL(ncclCommDestroy(rest));
}

static void one_process(void) {
  ncclComm_t comms[2];
  cudaStream_t streams[2] = {stream, new_stream()};
  fill(2 * LONG);
  NCCL(ncclCommInitAll(comms, 2, (int[]){0, 0}));
  NCCL(ncclGroupStart());
  for (int i = 0; i < 2; i++)
    NCCL(ncclAllReduce(send + i * LONG, receive + i * LONG, LONG, ncclInt, ncclSum, comms[i], streams[i]));
  NCCL(ncclGroupEnd());
  for (int i = 0; i < 2; i++) NCCL(ncclCommDestroy(comms[i]));
  EXPECT(receive, 2 * LONG, value(0, i % LONG) + value(0, LONG + i % LONG));
}

static void program(void) {
  size_t room = 4L * LONG * (size + 1);
  host = malloc(room), send = gpu_alloc(room);
  NCCL(ncclMemAlloc((void **)&receive, room));
  /* Over a network there are no reductions of 8-bit floats. */
  for (int type = 0; type < (strcmp(getenv("WEFT_LINK") ?: "", "tcp") ? ncclNumTypes : ncclFloat8e4m3); type++)
    for (int op = 0; op < ncclNumOps + 2; op++) {
      reduce_one_way(type, op, 1001, op % 2);
      reduce_one_way(type, op, 70001, type % 2);
    }
  reduce_one_way(ncclFloat, ncclAvg, LONG, 0);
  for (size_t *n = (size_t[]){1, 1003, 300001, LONG, 0}; *n; n++) collectives(*n);
  NCCL(ncclAllReduce(NULL, NULL, 0, ncclInt, ncclSum, comm, stream));
  pipeline();
  graphs_and_streams(5);
  graphs_and_streams(LONG);
  late_rank_needs_room();
  derived();
  if (rank == 0) one_process();
  NCCL(ncclMemFree(receive));
}

int main(int count, char **arguments) {
  if (run_ranks(count > 1 ? atoi(arguments[1]) : 2, program)) return 1;
  puts("passed");
}
