/* Groups, and the ways of making communicators. */
#include "../check.h"

static MPI_Group group_of(MPI_Comm comm) {
  MPI_Group group;
  MPI_Comm_group(comm, &group);
  return group;
}

/* Lists of world ranks: `count` of them, `step` apart. */
struct members {
  int first, step, count;
};

static struct members all(void) { return (struct members){0, 1, ranks}; }
static struct members reversed(void) { return (struct members){ranks - 1, -1, ranks}; }
static struct members parity(int odd) { return (struct members){odd, 2, (ranks + !odd) / 2}; }

static void check_group(MPI_Group group, struct members wanted) {
  int size, position, own[ranks], in_world[ranks];
  MPI_Group world = group_of(WORLD);
  MPI_Group_size(group, &size);
  MPI_Group_rank(group, &position);
  CHECK_EQ(size, wanted.count);
  for (int i = 0; i < ranks; i++) own[i] = i;
  MPI_Group_translate_ranks(group, size, own, world, in_world);
  CHECK_EACH(in_world, size, wanted.first + i * wanted.step);
  for (int i = 0; i < size; i++) CHECK((in_world[i] == rank) == (position == i));
  MPI_Group_free(&world);
}

/* Checks who is in it, by its group, by a collective and by a message, and frees it. */
static void consume(MPI_Comm comm, struct members wanted) {
  int gathered[ranks], size = size_of(comm), before = (rank_in(comm) + size - 1) % size, heard;
  MPI_Status status;
  MPI_Group group = group_of(comm);
  check_group(group, wanted);
  MPI_Allgather(&rank, 1, MPI_INT, gathered, 1, MPI_INT, comm);
  CHECK_EACH(gathered, size, wanted.first + i * wanted.step);
  MPI_Sendrecv(&rank, 1, MPI_INT, (before + 2) % size, 0, &heard, 1, MPI_INT, MPI_ANY_SOURCE, 0, comm,
               &status);
  CHECK(status.MPI_SOURCE == before && heard == gathered[before]);
  MPI_Group_free(&group), MPI_Comm_free(&comm);
  CHECK(comm == MPI_COMM_NULL && group == MPI_GROUP_NULL);
}

static MPI_Group parity_group(int odd) {
  MPI_Group world = group_of(WORLD), group;
  int listed[ranks];
  for (int i = 0; i < parity(odd).count; i++) listed[i] = odd + 2 * i;
  MPI_Group_incl(world, parity(odd).count, listed, &group);
  MPI_Group_free(&world);
  return group;
}

TEST(groups_are_ordered_sets) {
  MPI_Group world = group_of(WORLD), even = parity_group(0), made[7];
  int result, translated[2];
  MPI_Group_range_incl(world, 1, (int[][3]){{ranks - 1, 0, -1}}, &made[0]);
  MPI_Group_range_excl(world, 1, (int[][3]){{0, ranks - 1, 2}}, &made[1]);
  MPI_Group_excl(world, 1, (int[]){0}, &made[2]);
  MPI_Group_difference(world, even, &made[3]);
  MPI_Group_intersection(world, even, &made[4]);
  MPI_Group_union(made[0], even, &made[5]);
  MPI_Group_intersection(even, made[1], &made[6]);
  struct members wanted[] = {reversed(), parity(1),  {1, 1, ranks - 1}, parity(1),
                             parity(0),  reversed(), {0, 0, 0}};
  for (int i = 0; i < LENGTH(made); i++) check_group(made[i], wanted[i]);

  MPI_Group_compare(made[0], world, &result);
  CHECK_EQ(result, ranks > 1 ? MPI_SIMILAR : MPI_IDENT);
  MPI_Group_compare(made[2], world, &result);
  CHECK_EQ(result, MPI_UNEQUAL);
  MPI_Group_compare(made[6], MPI_GROUP_EMPTY, &result);
  CHECK_EQ(result, MPI_IDENT);
  MPI_Group_translate_ranks(world, 2, (int[]){0, MPI_PROC_NULL}, made[2], translated);
  CHECK(translated[0] == MPI_UNDEFINED && translated[1] == MPI_PROC_NULL);
  for (int i = 0; i < LENGTH(made); i++) MPI_Group_free(&made[i]);
  MPI_Group_free(&world), MPI_Group_free(&even);
}

TEST(split_orders_by_key_then_rank) {
  MPI_Comm comm, inner;
  MPI_Comm_split(WORLD, rank % 2 * 1000000, 5, &comm);
  consume(comm, parity(rank % 2));
  MPI_Comm_split(WORLD, 0, -rank, &comm);
  MPI_Comm_split(comm, rank % 2 ? MPI_UNDEFINED : 1, rank, &inner);
  consume(comm, reversed());
  if (rank % 2) CHECK(inner == MPI_COMM_NULL);
  else consume(inner, parity(0));
  MPI_Comm_split_type(WORLD, MPI_COMM_TYPE_SHARED, rank, MPI_INFO_NULL, &comm);
  consume(comm, size_of(comm) == 1 ? (struct members){rank, 1, 1} : all());
}

TEST(communicators_come_from_groups) {
  MPI_Group even = parity_group(0), mine = parity_group(rank % 2);
  MPI_Comm comm;
  MPI_Comm_create(WORLD, even, &comm);
  if (rank % 2) CHECK(comm == MPI_COMM_NULL);
  else consume(comm, parity(0));
  MPI_Comm_create(WORLD, mine, &comm);
  consume(comm, parity(rank % 2));
  for (int times = 0; times <= rank % 2; times++) {
    MPI_Comm_create_group(WORLD, mine, 4, &comm);
    consume(comm, parity(rank % 2));
  }
  MPI_Group_free(&even), MPI_Group_free(&mine);
}

TEST(duplicates_keep_their_messages_apart) {
  MPI_Comm comms[4];
  MPI_Request requests[4];
  int numbers[] = {0, 1, 2, 3}, result;
  MPI_Comm_idup(WORLD, &comms[0], &requests[0]);
  MPI_Comm_idup(WORLD, &comms[1], &requests[1]);
  MPI_Comm_dup(WORLD, &comms[2]);
  MPI_Comm_dup_with_info(comms[2], MPI_INFO_NULL, &comms[3]);
  MPI_Waitall(2, requests, MPI_STATUSES_IGNORE);
  for (int i = 0; i < 4; i++) MPI_Isend(&numbers[i], 1, MPI_INT, next, 0, comms[i], &requests[i]);
  for (int i = 4; i--;) {
    MPI_Recv(&result, 1, MPI_INT, MPI_ANY_SOURCE, MPI_ANY_TAG, comms[i], MPI_STATUS_IGNORE);
    CHECK_EQ(result, i);
    MPI_Comm_compare(comms[i], WORLD, &result);
    CHECK_EQ(result, MPI_CONGRUENT);
  }
  MPI_Waitall(4, requests, MPI_STATUSES_IGNORE);
  MPI_Barrier(WORLD);
  for (int i = 0; i < 4; i++) consume(comms[i], all());
  MPI_Comm_dup(MPI_COMM_SELF, &comms[0]);
  consume(comms[0], (struct members){rank, 1, 1});
}

TEST(requests_outlive_their_communicator) {
  EACH_COUNT(count) {
    int *out = filled(count, rank), *in = blank(count);
    MPI_Request requests[2];
    MPI_Comm comm;
    MPI_Comm_dup(WORLD, &comm);
    MPI_Irecv(in, count, MPI_INT, previous, 0, comm, &requests[0]);
    MPI_Isend(out, count, MPI_INT, next, 0, comm, &requests[1]);
    MPI_Comm_free(&comm);
    MPI_Comm_dup(WORLD, &comm);
    consume(comm, all());
    MPI_Waitall(2, requests, MPI_STATUSES_IGNORE);
    CONSUME(in, count, previous);
    free(out);
  }
}

TEST(hundreds_live_at_once_and_are_replaced) {
  MPI_Comm comms[150];
  for (int round = 0; round < 2; round++) {
    for (int i = 0; i < LENGTH(comms); i++) MPI_Comm_split(WORLD, i % 2 * (rank % 2), 0, &comms[i]);
    for (int i = 0; i < LENGTH(comms); i++) consume(comms[i], i % 2 ? parity(rank % 2) : all());
  }
}

TEST(communicators_have_names_and_fortran_handles) {
  char name[MPI_MAX_OBJECT_NAME];
  int length, inter;
  MPI_Comm comm;
  MPI_Comm_get_name(WORLD, name, &length);
  CHECK(!strcmp(name, "MPI_COMM_WORLD") && length == 14);
  MPI_Comm_dup(WORLD, &comm);
  MPI_Comm_set_name(comm, "solver");
  MPI_Comm_get_name(comm, name, &length);
  MPI_Comm_test_inter(comm, &inter);
  CHECK(!strcmp(name, "solver") && !inter);
  CHECK(MPI_Comm_f2c(MPI_Comm_c2f(comm)) == comm && MPI_Comm_f2c(MPI_Comm_c2f(WORLD)) == WORLD);
  MPI_Comm_free(&comm);
}

#if MPI_VERSION >= 4
TEST(a_session_beside_the_world_makes_communicators) {
  MPI_Session session;
  MPI_Group group;
  MPI_Comm comm;
  MPI_Session_init(MPI_INFO_NULL, MPI_ERRORS_ARE_FATAL, &session);
  MPI_Group_from_session_pset(session, "mpi://WORLD", &group);
  MPI_Comm_create_from_group(group, "tests/communicators", MPI_INFO_NULL, MPI_ERRORS_ARE_FATAL, &comm);
  consume(comm, all());
  MPI_Group_free(&group);
  MPI_Session_finalize(&session);
  CHECK(session == MPI_SESSION_NULL);
}
#endif
