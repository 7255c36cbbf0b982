/* Ranks that disagree on a collective. Errors are returned here, and each test ends with a barrier on the
 * same communicator, so the ranks must also get back in step. */
#include "../check.h"

#include <unistd.h>

static int *in, *out;

static void prepare(int count) {
  MPI_Comm_set_errhandler(WORLD, MPI_ERRORS_RETURN);
  free(in), free(out);
  in = blank((long)count * ranks), out = filled((long)count * ranks, rank);
}

/* Some rank's `code`, or else its error in a following barrier, must have all of these phrases. Returns
 * whether this rank's call failed. */
static int reported(int code, const char *subject, const char *one, const char *other) {
  static MPI_Comm jury = MPI_COMM_NULL;
  char text[MPI_MAX_ERROR_STRING] = "";
  int length, codes[] = {code, MPI_Barrier(WORLD)}, named = 0;
  for (int i = 0; i < LENGTH(codes); i++) {
    if (codes[i] == MPI_SUCCESS) continue;
    MPI_Error_string(codes[i], text, &length);
    CHECK(class_of(codes[i]) == MPI_ERR_NOT_SAME || class_of(codes[i]) == MPI_ERR_TRUNCATE);
    named |= strstr(text, subject) && strstr(text, one) && strstr(text, other);
  }
  if (jury == MPI_COMM_NULL) {
    MPI_Group all;
    MPI_Comm_group(WORLD, &all), MPI_Comm_create_group(WORLD, all, 0, &jury), MPI_Group_free(&all);
  }
  MPI_Allreduce(MPI_IN_PLACE, &named, 1, MPI_INT, MPI_LOR, jury);
  if (!named) FAIL("nobody said \"%s\", \"%s\" and \"%s\"; this rank said \"%s\"", subject, one, other, text);
  return code != MPI_SUCCESS;
}

TEST(a_broadcast_that_is_shorter_or_longer_fails_on_every_receiver) {
  prepare(300000);
  int code = MPI_Bcast(out, rank ? 10 : 1, MPI_INT, 0, WORLD);
  CHECK(reported(code, "size", "rank 0 called Bcast (root 0, 4 bytes)", "Bcast (root 0, 40 bytes)") || !rank);
  code = MPI_Bcast(out, rank ? 1 : 10, MPI_INT, 0, WORLD);
  CHECK(rank != 1 || class_of(code) == MPI_ERR_TRUNCATE);
  CHECK(reported(code, "size", "rank 0 called Bcast (root 0, 40 bytes)", "Bcast (root 0, 4 bytes)") || !rank);
  code = MPI_Bcast(out, rank ? 110000 : 100000, MPI_INT, 0, WORLD);
  CHECK(reported(code, "size", "sent 400000", "expected 440000") || !rank);
}

TEST(a_plan_that_is_used_again_still_checks) {
  prepare(2);
  for (int i = 0; i < 3; i++) CHECK_EQ(MPI_Allreduce(out, in, 2, MPI_INT, MPI_SUM, WORLD), MPI_SUCCESS);
  int code = MPI_Allreduce(out, in, 2, MPI_INT, rank == 1 ? MPI_MAX : MPI_SUM, WORLD);
  CHECK(reported(code, "operation", "rank 1 called Allreduce (Max, 8 bytes)", "Allreduce (Sum, 8 bytes)"));
}

TEST(sizes_that_choose_different_algorithms_with_equal_messages) {
  prepare(24000);
  int code = MPI_Allreduce(out, in, rank == 1 ? 24000 : 12000, MPI_INT, MPI_SUM, WORLD);
  CHECK(reported(code, "size", "rank 1 called Allreduce (Sum, 96000 bytes)", "(Sum, 48000 bytes)"));
}

TEST(different_kinds) {
  MPI_Request request;
  prepare(1);
  if (rank == 1) MPI_Iallgather(out, 1, MPI_INT, in, 1, MPI_INT, WORLD, &request);
  else MPI_Ialltoall(out, 1, MPI_INT, in, 1, MPI_INT, WORLD, &request);
  reported(MPI_Wait(&request, MPI_STATUS_IGNORE), "kind", "rank 1 called Allgather", "Alltoall (4 bytes)");
}

TEST(every_rank_thinks_that_it_is_the_root) {
  for (int count = 1; count <= 100000 && ranks == 2; count *= 100000) {
    prepare(count);
    reported(MPI_Bcast(out, count, MPI_INT, rank, WORLD), "root", "Bcast (root 0", "Bcast (root 1");
  }
}

TEST(a_block_that_its_receiver_does_not_expect) {
  for (int count = 1; count <= 200000 && ranks == 2; count *= 200000) {
    int sent[] = {0, rank ? 0 : count}, none[] = {0, 0};
    prepare(count);
    int code = MPI_Alltoallv(out, sent, none, MPI_INT, in, none, none, MPI_INT, WORLD);
    reported(code, "size", "rank 1 called Alltoallv and expected nothing", "rank 0 called Alltoallv");
  }
}

TEST(gathered_blocks_of_the_wrong_length) {
  prepare(10);
  int code = MPI_Gather(out, rank == 1 ? 3 : 10, MPI_INT, in, 10, MPI_INT, 0, WORLD);
  CHECK_EQ(reported(code, "size", "expected 40 bytes", "rank 1 called Gather (root 0) and sent 12"),
           rank == 0);
}

TEST(a_rank_whose_own_block_does_not_fit_either) {
  prepare(20);
  if (rank == ranks - 1) usleep(20000);
  int code = MPI_Alltoall(out, rank ? 10 : 20, MPI_INT, in, 10, MPI_INT, WORLD);
  CHECK(reported(code, "size", "rank 0 called Alltoall (80 bytes)", "Alltoall (40 bytes)"));
}

TEST(legal_differences_and_spare_room_in_v_forms_pass) {
  int counts[ranks], starts[ranks];
  MPI_Datatype pair;
  prepare(2 * ranks);
  MPI_Comm_set_errhandler(WORLD, MPI_ERRORS_ARE_FATAL);
  MPI_Type_contiguous(2, MPI_INT, &pair), MPI_Type_commit(&pair);
  MPI_Bcast(out, rank ? 2 : 1, rank ? MPI_INT : pair, 0, WORLD);
  MPI_Bcast(out, 0, rank ? MPI_INT : MPI_DOUBLE, 1, WORLD);
  MPI_Allgather(rank ? out : MPI_IN_PLACE, rank ? 1 : 99, pair, in, 2, MPI_INT, WORLD);
  for (int i = 0; i < ranks; i++) counts[i] = i, starts[i] = i * ranks;
  MPI_Gatherv(out, rank, MPI_INT, in, counts, starts, MPI_INT, 1, WORLD);
  MPI_Scatterv(out, counts, starts, MPI_INT, in, 2 * ranks, MPI_INT, 0, WORLD);
  CHECK_EACH(in, rank, pattern(0, starts[rank] + i));
  MPI_Type_free(&pair);
}
