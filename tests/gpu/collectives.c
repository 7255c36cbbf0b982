/* Collectives that move GPU buffers; mistakes, a full GPU, and memory that is freed. */
#include <unistd.h>

#include "../collective.h"
#include "memory.h"

static int over_tcp(void) { return getenv("WEFT_LINK") && !strcmp(getenv("WEFT_LINK"), "tcp"); }
static void returns_errors(void) { MPI_Comm_set_errhandler(WORLD, MPI_ERRORS_RETURN); }

/* It comes first, before Weft has anything on the GPU. */
TEST(a_full_gpu_fails_all_ranks_or_none) {
  enum { COUNT = 300007 };
  Memory data = ints(DEVICE, COUNT, rank, 0), again = ints(DEVICE, COUNT, rank, 0);
  returns_errors();
  MPI_Barrier(WORLD);
  if (rank == 0) gpu_fill_up();
  MPI_Barrier(WORLD);
  int failures = MPI_Allreduce(MPI_IN_PLACE, data.at, COUNT, MPI_INT, MPI_SUM, WORLD) != MPI_SUCCESS;
  MPI_Allreduce(MPI_IN_PLACE, &failures, 1, MPI_INT, MPI_SUM, WORLD);
  CHECK(failures == 0 || failures == ranks || over_tcp());
  gpu_make_room();
  MPI_Barrier(WORLD);
  CHECK_EQ(MPI_Allreduce(MPI_IN_PLACE, again.at, COUNT, MPI_INT, MPI_SUM, WORLD), MPI_SUCCESS);
  int *first = taken(data), *second = taken(again);
  if (!failures) CHECK_EACH(first, COUNT, pattern_sum(ranks, i));
  CHECK_EACH(second, COUNT, pattern_sum(ranks, i));
  free(first), free(second);
  MPI_Comm_set_errhandler(WORLD, MPI_ERRORS_ARE_FATAL);
}

static void move_each_way(Kind kind, long n, int skew) {
  int root = n % ranks, *got;
  Memory mine = ints(kind, n * ranks, rank, 0), all = ints(kind, n * ranks, BLANK, skew);
  if (in_place) gpu_copy((int *)all.at + rank * n, mine.at, n * sizeof(int));
  EITHER(MPI_Allgather, MPI_Iallgather, in_place ? MPI_IN_PLACE : mine.at, n, MPI_INT, all.at, n, MPI_INT,
         WORLD);
  got = taken(all);
  CHECK_EACH(got, n * ranks, pattern(i / n, i % n));
  free(got);

  all = ints(kind, n * ranks, rank, skew);
  EITHER(MPI_Alltoall, MPI_Ialltoall, in_place ? MPI_IN_PLACE : mine.at, n, MPI_INT, all.at, n, MPI_INT,
         WORLD);
  got = taken(all);
  CHECK_EACH(got, n * ranks, pattern(i / n, rank * n + i % n));
  free(got);

  int stays = in_place && rank == root;
  all = ints(kind, n * ranks, BLANK, skew);
  EITHER(MPI_Gather, MPI_Igather, stays ? MPI_IN_PLACE : mine.at, n, MPI_INT, all.at, n, MPI_INT, root,
         WORLD);
  got = taken(all);
  CHECK_EACH(got, n * ranks, rank != root || (stays && i / n == root) ? BLANK : pattern(i / n, i % n));
  free(got);

  Memory one = ints(kind, n, BLANK, skew);
  EITHER(MPI_Scatter, MPI_Iscatter, mine.at, n, MPI_INT, stays ? MPI_IN_PLACE : one.at, n, MPI_INT, root,
         WORLD);
  got = taken(one);
  CHECK_EACH(got, n, stays ? BLANK : pattern(root, rank * n + i));
  free(got);

  EITHER(MPI_Bcast, MPI_Ibcast, mine.at, n * ranks, MPI_INT, root, WORLD);
  EXPECT(mine, n * ranks, root);
}

TEST(data_moves_in_every_form_and_between_any_memory) {
  EACH_FORM() {
    move_each_way(DEVICE, 5, 0);
    move_each_way(DEVICE, 150001, (rank + nonblocking) % 4);
    move_each_way(DEVICE, 150001, nonblocking ? 3 : 20);
    move_each_way(rank == nonblocking ? (in_place ? HOST : POOLED) : DEVICE, in_place ? 7 : 40002, 0);
  }
  nonblocking = in_place = 0;
}

TEST(mistakes_fail_every_rank) {
  Memory data = ints(DEVICE, 1 << 19, rank, 0);
  int last = rank == ranks - 1;
  returns_errors();
  for (int n = 4; ranks > 1 && !over_tcp() && n < 1 << 19; n *= 300) {
    CHECK(MPI_Allreduce(MPI_IN_PLACE, data.at, last ? 1 << 19 : n, MPI_INT, MPI_SUM, WORLD));
    CHECK(MPI_Allreduce(MPI_IN_PLACE, data.at, n, last ? MPI_FLOAT : MPI_INT, MPI_SUM, WORLD));
    CHECK(MPI_Scan(MPI_IN_PLACE, data.at, n, MPI_INT, last ? MPI_MAX : MPI_SUM, WORLD));
    CHECK(MPI_Bcast(data.at, n + last, MPI_INT, 0, WORLD));
    CHECK(MPI_Bcast(last ? data.at + data.bytes - 4 : data.at, 1000, MPI_INT, 0, WORLD));
  }
  MPI_Comm_set_errhandler(WORLD, MPI_ERRORS_ARE_FATAL);
  EXPECT(data, 1 << 19, rank);
}

TEST(a_started_allreduce_ends_with_no_further_call) {
  enum { COUNT = 300007 };
  Memory data = ints(DEVICE, COUNT, rank, 0);
  MPI_Request request;
  MPI_Iallreduce(MPI_IN_PLACE, data.at, COUNT, MPI_INT, MPI_SUM, WORLD, &request);
  int last, tries = 0;
  do usleep(1000), gpu_copy(&last, (int *)data.at + COUNT - 1, sizeof last);
  while (last != pattern_sum(ranks, COUNT - 1) && ++tries < 10000);
  CHECK_EQ(last, pattern_sum(ranks, COUNT - 1));
  MPI_Wait(&request, MPI_STATUS_IGNORE);
  release(data);
}

TEST(a_loop_that_allocates_and_frees_runs_flat) {
  enum { BYTES = 1 << 30 };
  size_t before = 0;
  for (int round = 0; round < 8 && !over_tcp(); round++) {
    void *data = gpu_alloc(BYTES + ((size_t)round << 21));
    MPI_Allreduce(MPI_IN_PLACE, data, BYTES / sizeof(float), MPI_FLOAT, MPI_SUM, WORLD);
    if (round == 1) before = gpu_free_bytes();
    CHECK(gpu_free_bytes() + BYTES / 2 > before);
    MPI_Barrier(WORLD);
    gpu_free(data);
  }
}
