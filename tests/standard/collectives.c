/* The collectives that move data, blocking and nonblocking, in place and not. */
#include "../collective.h"

/* A buffer with a block for each rank. Uneven blocks differ in length, lie in reverse and have gaps. */
struct blocks {
  int *counts, *offsets, length, *data;
};

static int uneven;

#define EACH_CASE(count)                                                                                     \
  EACH_FORM()                                                                                                \
    for (uneven = 0; uneven < 2; uneven++)                                                                   \
      EACH_COUNT(count)

static int share(int count, int of) { return uneven ? count * ((of + 1) % 3) / 2 : count; }

/* Block `r` has the share of rank `r + shift`. */
static struct blocks divide(int count, int shift) {
  struct blocks blocks = {blank(ranks), blank(ranks), 0, NULL};
  for (int step = 0; step < ranks; step++) {
    int r = uneven ? ranks - 1 - step : step;
    blocks.offsets[r] = blocks.length + uneven;
    blocks.counts[r] = share(count, r + shift);
    blocks.length = blocks.offsets[r] + blocks.counts[r];
  }
  blocks.data = blank(blocks.length);
  return blocks;
}

static void fill_block(struct blocks blocks, int r, int seed) {
  for (int i = 0; i < blocks.counts[r]; i++) blocks.data[blocks.offsets[r] + i] = pattern(seed, i);
}

static void release(struct blocks blocks) { free(blocks.counts), free(blocks.offsets), free(blocks.data); }

/* Checks that block `r` has the seed `first + r` and that the gaps are blank. */
static void check_blocks(struct blocks got, int first) {
  struct blocks wanted = got;
  wanted.data = blank(got.length);
  for (int r = 0; r < ranks; r++) fill_block(wanted, r, first + r);
  CHECK_EACH(got.data, got.length + 1, wanted.data[i]);
  free(wanted.data);
}

TEST(nobody_leaves_a_barrier_before_all_have_come) {
  for (int late = 0; late < ranks; late++) {
    MPI_Request request;
    int done = 0;
    if (rank != late) MPI_Ibarrier(WORLD, &request);
    for (int i = 0; rank != late && i < 20; i++) MPI_Test(&request, &done, MPI_STATUS_IGNORE);
    CHECK(!done);
    if (rank != late) MPI_Send(NULL, 0, MPI_INT, late, 0, WORLD);
    for (int i = 1; rank == late && i < ranks; i++)
      MPI_Recv(NULL, 0, MPI_INT, MPI_ANY_SOURCE, 0, WORLD, MPI_STATUS_IGNORE);
    if (rank == late) MPI_Ibarrier(WORLD, &request);
    MPI_Wait(&request, MPI_STATUS_IGNORE);
  }
}

TEST(broadcast) {
  for (nonblocking = 0; nonblocking < 2; nonblocking++)
    EACH_COUNT(count)
      EACH_ROOT(root, count) {
        int *data = rank == root ? filled(count, root) : blank(count);
        EITHER(MPI_Bcast, MPI_Ibcast, data, count, MPI_INT, root, WORLD);
        CONSUME(data, count, root);
      }
}

TEST(gather) {
  EACH_CASE(count)
    EACH_ROOT(root, count) {
      struct blocks in = divide(count, 0);
      int mine = in.counts[rank], *out = filled(mine, rank), keep = in_place && rank == root;
      void *from = keep ? MPI_IN_PLACE : out;
      if (keep) fill_block(in, rank, rank);
      if (rank != root && uneven)
        EITHER(MPI_Gatherv, MPI_Igatherv, out, mine, MPI_INT, NULL, NULL, NULL, MPI_DATATYPE_NULL, root,
               WORLD);
      else if (uneven)
        EITHER(MPI_Gatherv, MPI_Igatherv, from, mine, MPI_INT, in.data, in.counts, in.offsets, MPI_INT, root,
               WORLD);
      else
        EITHER(MPI_Gather, MPI_Igather, from, mine, MPI_INT, rank == root ? in.data : NULL, count, MPI_INT,
               root, WORLD);
      if (rank == root) check_blocks(in, 0);
      release(in), free(out);
    }
}

TEST(scatter) {
  EACH_CASE(count)
    EACH_ROOT(root, count) {
      struct blocks out = divide(count, 0);
      int mine = out.counts[rank], *in = blank(mine), keep = in_place && rank == root;
      void *from = rank == root ? out.data : NULL, *to = keep ? MPI_IN_PLACE : in;
      for (int r = 0; rank == root && r < ranks; r++) fill_block(out, r, r);
      if (uneven)
        EITHER(MPI_Scatterv, MPI_Iscatterv, from, out.counts, out.offsets, MPI_INT, to, mine, MPI_INT, root,
               WORLD);
      else EITHER(MPI_Scatter, MPI_Iscatter, from, count, MPI_INT, to, mine, MPI_INT, root, WORLD);
      CONSUME(in, keep ? 0 : mine, rank);
      if (rank == root) check_blocks(out, 0);
      release(out);
    }
}

TEST(allgather) {
  EACH_CASE(count) {
    struct blocks in = divide(count, 0);
    int mine = in.counts[rank], *out = filled(mine, rank);
    void *from = in_place ? MPI_IN_PLACE : out;
    MPI_Datatype type = in_place ? MPI_DATATYPE_NULL : MPI_INT;
    if (in_place) fill_block(in, rank, rank);
    if (uneven)
      EITHER(MPI_Allgatherv, MPI_Iallgatherv, from, mine, type, in.data, in.counts, in.offsets, MPI_INT,
             WORLD);
    else EITHER(MPI_Allgather, MPI_Iallgather, from, mine, type, in.data, count, MPI_INT, WORLD);
    check_blocks(in, 0);
    release(in), free(out);
  }
}

TEST(alltoall) {
  EACH_CASE(count) {
    struct blocks out = divide(count, rank), in = divide(count, rank);
    void *from = in_place ? MPI_IN_PLACE : out.data;
    for (int r = 0; r < ranks; r++) fill_block(in_place ? in : out, r, ranks * r + rank);
    if (uneven)
      EITHER(MPI_Alltoallv, MPI_Ialltoallv, from, out.counts, out.offsets, MPI_INT, in.data, in.counts,
             in.offsets, MPI_INT, WORLD);
    else EITHER(MPI_Alltoall, MPI_Ialltoall, from, count, MPI_INT, in.data, count, MPI_INT, WORLD);
    check_blocks(in, ranks * rank);
    release(out), release(in);
  }
}

TEST(alltoall_with_a_type_for_each_rank) {
  uneven = 1;
  EACH_FORM()
    EACH_COUNT(count) {
      struct blocks out = divide(count, rank), in = divide(count, rank);
      int ones[ranks], bytes[ranks];
      MPI_Datatype whole[ranks], ints[ranks];
      for (int r = 0; r < ranks; r++) {
        fill_block(in_place ? in : out, r, ranks * r + rank);
        MPI_Type_contiguous(in.counts[r], MPI_INT, &whole[r]);
        MPI_Type_commit(&whole[r]);
        ones[r] = 1, ints[r] = MPI_INT, bytes[r] = in.offsets[r] * sizeof(int);
      }
      EITHER(MPI_Alltoallw, MPI_Ialltoallw, in_place ? MPI_IN_PLACE : out.data, out.counts, bytes, ints,
             in.data, ones, bytes, whole, WORLD);
      check_blocks(in, ranks * rank);
      for (int r = 0; r < ranks; r++) MPI_Type_free(&whole[r]);
      release(out), release(in);
    }
}

TEST(ranks_may_lay_the_same_data_out_differently) {
  for (nonblocking = 0; nonblocking < 2; nonblocking++)
    EACH_COUNT(count) {
      int *row = filled(count, rank), *matrix = blank(count * ranks), *back = blank(count * ranks);
      MPI_Datatype strided, column;
      MPI_Type_vector(count, 1, ranks, MPI_INT, &strided);
      MPI_Type_create_resized(strided, 0, sizeof(int), &column);
      EITHER(MPI_Allgather, MPI_Iallgather, row, count, MPI_INT, matrix, 1, committed(&column), WORLD);
      CHECK_EACH(matrix, count * ranks, pattern(i % ranks, i / ranks));
      EITHER(MPI_Alltoall, MPI_Ialltoall, matrix, 1, column, back, count, MPI_INT, WORLD);
      CHECK_EACH(back, count * ranks, pattern(rank, i % count));
      if (rank % 2) EITHER(MPI_Bcast, MPI_Ibcast, row, count, MPI_INT, 0, WORLD);
      else EITHER(MPI_Bcast, MPI_Ibcast, matrix + rank, 1, column, 0, WORLD);
      CHECK_EACH(matrix, count * ranks,
                 pattern(i % ranks == rank && rank % 2 == 0 ? 0 : i % ranks, i / ranks));
      CONSUME(row, count, rank % 2 ? 0 : rank);
      MPI_Type_free(&strided), MPI_Type_free(&column);
      free(matrix), free(back);
    }
}

TEST(many_are_in_flight_and_complete_in_any_order) {
  enum { FLIGHTS = 40 };
  int *data[FLIGHTS];
  MPI_Request requests[FLIGHTS];
  MPI_Comm comms[2] = {WORLD};
  MPI_Comm_dup(WORLD, &comms[1]);
  /* Only the calls on one communicator have to be started in the same order. */
  for (int step = 0; step < FLIGHTS; step++) {
    int flight = step ^ (rank & 1), count = COUNTS[flight % 8];
    data[flight] = filled(count, rank);
    if (flight % 3)
      MPI_Ibcast(data[flight], count, MPI_INT, flight % ranks, comms[flight & 1], &requests[flight]);
    else
      MPI_Iallreduce(MPI_IN_PLACE, data[flight], count, MPI_INT, MPI_SUM, comms[flight & 1],
                     &requests[flight]);
  }
  MPI_Barrier(WORLD);
  MPI_Comm_free(&comms[1]);
  for (int step = 0; step < FLIGHTS; step++) {
    int flight = (FLIGHTS - 1 - step + 7 * rank) % FLIGHTS;
    MPI_Wait(&requests[flight], MPI_STATUS_IGNORE);
    CHECK_EACH(data[flight], COUNTS[flight % 8],
               flight % 3 ? pattern(flight % ranks, i) : pattern_sum(ranks, i));
    free(data[flight]);
  }
}

TEST(a_root_may_run_far_ahead) {
  for (int round = 0; round < 2000; round++) {
    int value = rank == 0 ? round : BLANK;
    MPI_Bcast(&value, 1, MPI_INT, 0, WORLD);
    CHECK_EQ(value, round);
  }
  for (int round = 0, sum; round < 2000; round++) {
    MPI_Reduce(&round, &sum, 1, MPI_INT, MPI_SUM, 0, WORLD);
    CHECK(rank != 0 || sum == round * ranks);
  }
}
