/* A bad argument gives the standard's class, and a message with the call, the rank and the argument. */
#include "../refusal.h"

static int out[4], in[64];
static MPI_Request request;

TEST(ranks_tags_and_counts) {
  forgive();
  REFUSED(MPI_Send(out, 1, MPI_INT, 99, 0, WORLD), MPI_ERR_RANK, "dest is 99");
  REFUSED(MPI_Isend(out, 1, MPI_INT, MPI_ANY_SOURCE, 0, WORLD, &request), MPI_ERR_RANK, "dest");
  REFUSED(MPI_Recv(in, 1, MPI_INT, -77, 0, WORLD, MPI_STATUS_IGNORE), MPI_ERR_RANK, "source is -77");
  REFUSED(MPI_Probe(ranks, 0, WORLD, MPI_STATUS_IGNORE), MPI_ERR_RANK, "source");
  REFUSED(MPI_Bcast(in, 1, MPI_INT, 99, WORLD), MPI_ERR_ROOT, "root is 99");
  REFUSED(MPI_Send(out, 1, MPI_INT, next, MPI_ANY_TAG, WORLD), MPI_ERR_TAG, "tag");
  REFUSED(MPI_Irecv(in, 1, MPI_INT, next, -77, WORLD, &request), MPI_ERR_TAG, "tag is -77");
  REFUSED(MPI_Send(out, -1, MPI_INT, next, 0, WORLD), MPI_ERR_COUNT, "count is -1");
  REFUSED(MPI_Allreduce(out, in, -5, MPI_INT, MPI_SUM, WORLD), MPI_ERR_COUNT, "count is -5");
  REFUSED(MPI_Allgather(out, 1, MPI_INT, in, -1, MPI_INT, WORLD), MPI_ERR_COUNT, "recvcount");
  REFUSED(MPI_Allgatherv(out, 1, MPI_INT, in, (int[]){-1}, out, MPI_INT, MPI_COMM_SELF), MPI_ERR_COUNT,
          "recvcounts");
}

TEST(datatypes_and_operations) {
  MPI_Datatype type, stale, vast;
  forgive();
  REFUSED(MPI_Send(out, 1, MPI_DATATYPE_NULL, next, 0, WORLD), MPI_ERR_TYPE, "MPI_DATATYPE_NULL");
  REFUSED(MPI_Type_contiguous(-1, MPI_INT, &type), MPI_ERR_COUNT, "count is -1");
  MPI_Type_contiguous(2, MPI_INT, &type);
  REFUSED(MPI_Send(out, 1, type, next, 0, WORLD), MPI_ERR_TYPE, "commit");
  stale = committed(&type);
  MPI_Type_free(&type);
  REFUSED(MPI_Send(out, 1, stale, next, 0, WORLD), MPI_ERR_TYPE, "freed");
  REFUSED(MPI_Type_free(&(MPI_Datatype){MPI_INT}), MPI_ERR_TYPE, "predefined");
  MPI_Type_contiguous(1 << 30, MPI_DOUBLE, &vast);
  REFUSED(MPI_Type_contiguous(1 << 30, vast, &type), MPI_ERR_ARG, "does not fit");
  MPI_Type_free(&vast);
  REFUSED(MPI_Allreduce(out, in, 1, MPI_INT, MPI_OP_NULL, WORLD), MPI_ERR_OP, "MPI_OP_NULL");
  REFUSED(MPI_Allreduce(out, in, 1, MPI_DOUBLE, MPI_BXOR, WORLD), MPI_ERR_OP, "MPI_BXOR");
  REFUSED(MPI_Allreduce(out, in, 1, MPI_INT, MPI_MINLOC, WORLD), MPI_ERR_OP, "MPI_MINLOC");
}

TEST(handles) {
  MPI_Comm comm, stale;
  MPI_Group group;
  forgive();
  REFUSED(MPI_Barrier(MPI_COMM_NULL), MPI_ERR_COMM, "MPI_COMM_NULL");
  REFUSED(MPI_Barrier((MPI_Comm)0x12345678), MPI_ERR_COMM, "0x12345678");
  REFUSED(MPI_Barrier((MPI_Comm)MPI_INT), MPI_ERR_COMM, "MPI_INT");
  REFUSED(MPI_Comm_free(&(MPI_Comm){WORLD}), MPI_ERR_COMM, "predefined");
  MPI_Comm_dup(WORLD, &comm);
  stale = comm;
  MPI_Comm_free(&comm);
  REFUSED(MPI_Barrier(stale), MPI_ERR_COMM, "freed");
  REFUSED(MPI_Wait(&(MPI_Request){(MPI_Request)0x12345678}, MPI_STATUS_IGNORE), MPI_ERR_REQUEST, "request");
  REFUSED(MPI_Group_size(MPI_GROUP_NULL, in), MPI_ERR_GROUP, "MPI_GROUP_NULL");
  REFUSED(MPI_Info_set(MPI_INFO_NULL, "key", "value"), MPI_ERR_INFO, "MPI_INFO_NULL");
  REFUSED(MPI_Comm_set_attr(WORLD, MPI_KEYVAL_INVALID, NULL), MPI_ERR_KEYVAL, "keyval");
  REFUSED(MPI_Cart_coords(WORLD, 0, 1, in), MPI_ERR_TOPOLOGY, "comm");
  MPI_Comm_group(WORLD, &group);
  REFUSED(MPI_Group_incl(group, 1, &ranks, &(MPI_Group){0}), MPI_ERR_RANK, "ranks");
  MPI_Group_free(&group);
}

TEST(handles_from_another_header) {
  MPI_Comm standard = (MPI_Comm)0x101, mpich = (MPI_Comm)0x44000000;
  forgive();
  if (WORLD != standard)
    REFUSED(MPI_Comm_rank(standard, in), MPI_ERR_COMM, "MPI_COMM_WORLD in the standard ABI's mpi.h");
  if (WORLD != mpich) REFUSED(MPI_Comm_rank(mpich, in), MPI_ERR_COMM, "MPI_COMM_WORLD in MPICH's mpi.h");
  if (WORLD != mpich)
    REFUSED(MPI_Send(out, 1, (MPI_Datatype)0x4c000405, next, 0, WORLD), MPI_ERR_TYPE,
            "MPI_INT in MPICH's mpi.h");
}

TEST(buffers_and_pointers) {
  int position = 0;
  forgive();
  REFUSED(MPI_Send(NULL, 1, MPI_INT, next, 0, WORLD), MPI_ERR_BUFFER, "buf");
  REFUSED(MPI_Allreduce(out, MPI_IN_PLACE, 1, MPI_INT, MPI_SUM, WORLD), MPI_ERR_BUFFER, "MPI_IN_PLACE");
  REFUSED(MPI_Bsend(out, 1, MPI_INT, next, 0, WORLD), MPI_ERR_BUFFER, "attach");
  REFUSED(MPI_Comm_rank(WORLD, NULL), MPI_ERR_ARG, "rank is a null pointer");
  REFUSED(MPI_Pack(out, 4, MPI_INT, in, 15, &position, WORLD), MPI_ERR_TRUNCATE, "15");
  REFUSED(MPI_Dims_create(7, 2, (int[]){2, 0}), MPI_ERR_DIMS, "7");
  REFUSED(MPI_Sendrecv(out, 3, MPI_INT, next, 0, in, 2, MPI_INT, previous, 0, WORLD, MPI_STATUS_IGNORE),
          MPI_ERR_TRUNCATE, "12 bytes");
}

TEST(the_job_goes_on_afterwards) {
  CHECK_EQ(MPI_Allreduce(&(int){1}, in, 1, MPI_INT, MPI_SUM, WORLD), MPI_SUCCESS);
  CHECK_EQ(in[0], ranks);
}

TEST(no_items_need_no_datatype) {
  CHECK_EQ(MPI_Sendrecv(NULL, 0, MPI_DATATYPE_NULL, next, 0, NULL, 0, MPI_DATATYPE_NULL, previous, 0, WORLD,
                        MPI_STATUS_IGNORE),
           MPI_SUCCESS);
}

TEST(one_set_of_blocks_for_sending_and_receiving) {
  forgive();
  int one = 1, zero = 0;
  REFUSED(MPI_Alltoallv(in, &one, &zero, MPI_INT, in, &one, &zero, MPI_INT, MPI_COMM_SELF), MPI_ERR_BUFFER,
          "MPI_IN_PLACE");
  CHECK(!MPI_Alltoallv(in, &zero, &zero, MPI_INT, in, &zero, &zero, MPI_INT, MPI_COMM_SELF));
}

TEST(a_message_outlasts_a_bad_receive_but_not_a_good_one) {
  MPI_Message message, stale;
  forgive();
  out[0] = 17;
  MPI_Send(out, 1, MPI_INT, 0, 0, MPI_COMM_SELF);
  MPI_Mprobe(0, 0, MPI_COMM_SELF, &message, MPI_STATUS_IGNORE);
  stale = message;
  REFUSED(MPI_Mrecv(in, -1, MPI_INT, &message, MPI_STATUS_IGNORE), MPI_ERR_COUNT, "count is -1");
  MPI_Mrecv(in, 1, MPI_INT, &message, MPI_STATUS_IGNORE);
  CHECK(in[0] == 17 && message == MPI_MESSAGE_NULL);
  REFUSED(MPI_Mrecv(in, 1, MPI_INT, &stale, MPI_STATUS_IGNORE), MPI_ERR_REQUEST, "freed");
}
