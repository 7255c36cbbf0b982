/* Intercommunicators. The first third of the world is one group, and the rest is the other. */
#include "../collective.h"

static MPI_Comm inter;
static int high, me, local, remote, first, remote_first;

/* Sets the variables above. `first` and `remote_first` are ranks of the world. */
static int divide(void) {
  MPI_Comm half;
  int border = (ranks + 2) / 3;
  if (ranks == 1) return 0;
  high = rank >= border, first = high ? border : 0, remote_first = border - first;
  MPI_Comm_split(WORLD, high, 0, &half);
  MPI_Intercomm_create(half, size_of(half) - 1, WORLD, high ? border - 1 : ranks - 1, 7, &inter);
  MPI_Comm_free(&half);
  me = rank_in(inter), local = size_of(inter);
  MPI_Comm_remote_size(inter, &remote);
  CHECK(me == rank - first && local + remote == ranks);
  return 1;
}

static int remote_sum(long index) {
  return pattern_sum(remote_first + remote, index) - pattern_sum(remote_first, index);
}

static void greet(MPI_Comm comm) {
  int others, got, mine = rank_in(comm);
  MPI_Status status;
  MPI_Request requests[16];
  MPI_Comm_remote_size(comm, &others);
  for (int r = 0; r < others; r++) MPI_Isend(&mine, 1, MPI_INT, r, 3, comm, &requests[r]);
  for (int r = 0; r < others; r++) {
    MPI_Recv(&got, 1, MPI_INT, r ? MPI_ANY_SOURCE : others - 1, 3, comm, &status);
    CHECK_EQ(status.MPI_SOURCE, got);
  }
  for (int r = 0; r < others; r++) MPI_Wait(&requests[r], MPI_STATUS_IGNORE);
}

TEST(messages_cross_to_the_other_group) {
  if (!divide()) return;
  int flag, translated;
  MPI_Group others, world;
  greet(inter);
  MPI_Comm_test_inter(inter, &flag);
  MPI_Comm_remote_group(inter, &others);
  MPI_Comm_group(WORLD, &world);
  MPI_Group_translate_ranks(others, 1, (int[]){0}, world, &translated);
  CHECK(flag && translated == remote_first);
  MPI_Comm_free(&inter);
}

TEST(duplicate_split_create_and_merge) {
  if (!divide()) return;
  MPI_Comm made;
  MPI_Group group, leader;
  MPI_Request request;
  int result;
  MPI_Comm_idup(inter, &made, &request);
  MPI_Wait(&request, MPI_STATUS_IGNORE);
  MPI_Comm_compare(inter, made, &result);
  CHECK_EQ(result, MPI_CONGRUENT);
  greet(made), MPI_Comm_free(&made);

  MPI_Comm_split(inter, 0, -me, &made);
  MPI_Comm_compare(inter, made, &result);
  CHECK(rank_in(made) == local - 1 - me && result == (ranks > 2 ? MPI_SIMILAR : MPI_CONGRUENT));
  greet(made), MPI_Comm_free(&made);

  MPI_Comm_split(inter, me, 0, &made);
  CHECK((made == MPI_COMM_NULL) == (me >= remote));
  if (me < remote) greet(made), MPI_Comm_free(&made);

  MPI_Comm_group(inter, &group);
  MPI_Group_incl(group, 1, (int[]){local - 1}, &leader);
  MPI_Comm_create(inter, leader, &made);
  CHECK((made == MPI_COMM_NULL) == (me != local - 1));
  if (me == local - 1) greet(made), MPI_Comm_free(&made);

  MPI_Intercomm_merge(inter, !high, &made);
  CHECK_EQ(rank_in(made), high ? me : remote + me);
  MPI_Allreduce(&rank, &result, 1, MPI_INT, MPI_MAX, made);
  CHECK_EQ(result, ranks - 1);
  MPI_Comm_free(&made), MPI_Comm_free(&inter);
}

TEST(rooted_collectives) {
  if (!divide()) return;
  EACH_COUNT(count)
    for (int side = 0; side < 2; side++) {
      int root = high != side ? remote - 1 : me == local - 1 ? MPI_ROOT : MPI_PROC_NULL;
      int *data = filled(remote * count, rank), *got = blank(remote * count),
          root_rank = remote_first + remote - 1;
      nonblocking = (count + side) % 2;
      EITHER(MPI_Bcast, MPI_Ibcast, root == MPI_ROOT ? data : got, count, MPI_INT, root, inter);
      CHECK_EACH(got, count, high != side ? pattern(root_rank, i) : BLANK);
      EITHER(MPI_Scatter, MPI_Iscatter, data, count, MPI_INT, got, count, MPI_INT, root, inter);
      CHECK_EACH(got, count, high != side ? pattern(root_rank, me * count + i) : BLANK);
      EITHER(MPI_Gather, MPI_Igather, data, count, MPI_INT, got, count, MPI_INT, root, inter);
      CHECK_EACH(got, root == MPI_ROOT ? remote * count : 0, pattern(remote_first + i / count, i % count));
      EITHER(MPI_Reduce, MPI_Ireduce, data, got, count, MPI_INT, MPI_SUM, root, inter);
      CHECK_EACH(got, root == MPI_ROOT ? count : 0, remote_sum(i));
      free(data), free(got);
    }
  MPI_Comm_free(&inter);
}

TEST(collectives_among_all) {
  if (!divide()) return;
  EACH_COUNT(count) {
    int *data = filled(local * remote * count, rank), *got = blank(remote * count);
    nonblocking = !nonblocking;
    EITHER(MPI_Barrier, MPI_Ibarrier, inter);
    EITHER(MPI_Allgather, MPI_Iallgather, data, count, MPI_INT, got, count, MPI_INT, inter);
    CHECK_EACH(got, remote * count, pattern(remote_first + i / count, i % count));
    EITHER(MPI_Alltoall, MPI_Ialltoall, data, count, MPI_INT, got, count, MPI_INT, inter);
    CHECK_EACH(got, remote * count, pattern(remote_first + i / count, me * count + i % count));
    EITHER(MPI_Allreduce, MPI_Iallreduce, data, got, count, MPI_INT, MPI_SUM, inter);
    CHECK_EACH(got, count, remote_sum(i));
    EITHER(MPI_Reduce_scatter_block, MPI_Ireduce_scatter_block, data, got, remote * count, MPI_INT, MPI_SUM,
           inter);
    CHECK_EACH(got, remote * count, remote_sum(me * remote * count + i));
    CHECK_EQ(got[remote * count], BLANK);
    free(data), free(got);
  }
  MPI_Comm_free(&inter);
}

TEST(what_needs_one_group_refuses_two) {
  if (!divide()) return;
  int value = 0, got;
  MPI_Comm grid;
  MPI_Comm_set_errhandler(inter, MPI_ERRORS_RETURN);
  CHECK_CLASS(MPI_Scan(&value, &got, 1, MPI_INT, MPI_SUM, inter), MPI_ERR_COMM);
  CHECK_CLASS(MPI_Cart_create(inter, 1, (int[]){1}, &value, 0, &grid), MPI_ERR_COMM);
  CHECK_CLASS(MPI_Send(&value, 1, MPI_INT, remote, 0, inter), MPI_ERR_RANK);
  MPI_Comm_free(&inter);
}

#if MPI_VERSION >= 4
TEST(from_groups) {
  if (!divide()) return;
  MPI_Group ours, theirs;
  MPI_Comm made;
  int result;
  MPI_Comm_group(inter, &ours), MPI_Comm_remote_group(inter, &theirs);
  MPI_Intercomm_create_from_groups(ours, 0, theirs, 0, "test", MPI_INFO_NULL, MPI_ERRORS_ARE_FATAL, &made);
  MPI_Comm_compare(inter, made, &result);
  CHECK_EQ(result, MPI_CONGRUENT);
  greet(made), MPI_Comm_free(&made), MPI_Comm_free(&inter);
}
#endif
