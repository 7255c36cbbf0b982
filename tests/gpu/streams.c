/* Operations that are queued on a CUDA stream. */
#include "memory.h"

static void *stream;

static MPI_Comm on_a_stream(void) {
  MPI_Info info;
  MPIX_Stream handle;
  MPI_Comm comm;
  need_gpu();
  CUDA(cuStreamCreate, &stream, 0);
  MPI_Info_create(&info);
  MPI_Info_set(info, "type", "cudaStream_t");
  MPIX_Info_set_hex(info, "value", &stream, sizeof stream);
  MPIX_Stream_create(info, &handle);
  MPIX_Stream_comm_create(WORLD, handle, &comm);
  MPI_Info_free(&info), MPIX_Stream_free(&handle);
  return comm;
}

TEST(calls_keep_their_place_in_a_stream_and_in_a_graph) {
  MPI_Comm comm = on_a_stream();
  int to = rank + 1 < ranks ? rank + 1 : MPI_PROC_NULL, from = rank ? rank - 1 : MPI_PROC_NULL;
  for (int count = 5; count < 9000000; count *= 1000) {
    Memory mine = ints(DEVICE, count, rank, 0), sum = ints(DEVICE, count, BLANK, 0);
    MPI_Status status;
    void *graph, *executable;
    MPIX_Allreduce_enqueue(mine.at, sum.at, count, MPI_INT, MPI_SUM, comm);
    CUDA(cuStreamBeginCapture_v2, stream, 1);
    MPIX_Recv_enqueue(mine.at, count, MPI_INT, from, 7, comm, &status);
    MPIX_Send_enqueue(rank ? mine.at : sum.at, count, MPI_INT, to, 7, comm);
    MPIX_Allreduce_enqueue(MPI_IN_PLACE, sum.at, count, MPI_INT, MPI_MAX, comm);
    CUDA(cuStreamEndCapture, stream, &graph);
    CUDA(cuGraphInstantiateWithFlags, &executable, graph, 0L);
    for (int round = 0; round < 3; round++) CUDA(cuGraphLaunch, executable, stream);
    CUDA(cuStreamSynchronize, stream);
    int *passed = taken(mine), *summed = taken(sum);
    CHECK_EACH(summed, count, pattern_sum(ranks, i));
    CHECK_EACH(passed, count, rank ? pattern_sum(ranks, i) : pattern(0, i));
    if (status.MPI_SOURCE != from) FAIL("the source is %d", status.MPI_SOURCE);
    free(passed), free(summed);
  }
  MPI_Comm_free(&comm);
}

TEST(what_streams_cannot_do_is_refused) {
  MPI_Comm comm = on_a_stream(), plain;
  Memory data = ints(DEVICE, 1, rank, 0);
  int host;
  MPIX_Stream_comm_create(WORLD, MPIX_STREAM_NULL, &plain);
  MPI_Comm_set_errhandler(comm, MPI_ERRORS_RETURN), MPI_Comm_set_errhandler(plain, MPI_ERRORS_RETURN);
  int errors[] = {MPIX_Allreduce_enqueue(MPI_IN_PLACE, &host, 1, MPI_INT, MPI_SUM, comm),
                  MPIX_Allreduce_enqueue(MPI_IN_PLACE, data.at, 1, MPI_LONG_DOUBLE, MPI_SUM, comm),
                  MPIX_Allreduce_enqueue(MPI_IN_PLACE, data.at, 1, MPI_INT, MPI_SUM, plain),
                  MPIX_Send_enqueue(data.at, 1, MPI_INT, rank, 0, comm)};
  CHECK_EACH(errors, 4, ((int[]){MPI_ERR_BUFFER, MPI_ERR_OP, MPI_ERR_COMM, MPI_ERR_RANK})[i]);
  MPI_Comm_free(&comm), MPI_Comm_free(&plain), release(data);
}
