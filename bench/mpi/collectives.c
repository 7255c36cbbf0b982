/* Collectives that move data. A size is the block for one rank. */
#include "calls.h"

/* For the `v` and `w` forms. Elsewhere `lengths` is null. */
static int *lengths, *offsets;
static MPI_Datatype *byte_types;

static void open_blocks(int shift) {
  lengths = allocate(ranks * sizeof *lengths), offsets = allocate(ranks * sizeof *offsets);
  byte_types = allocate(ranks * sizeof *byte_types);
  for (int i = 0; i < ranks; i++)
    lengths[i] = uneven(i + shift), offsets[i] = i * bytes, byte_types[i] = MPI_BYTE;
}

static void open_v(void) { open_blocks(0); }
static void open_pairwise(void) { open_blocks(rank); }
static void close_v(void) { release(lengths), release(offsets), release(byte_types), lengths = NULL; }
static inline int length(int block) { return lengths ? lengths[block] : bytes; }

static inline void fill_blocks(char *data) {
  for (int to = 0; to < ranks; to++) fill(data + to * bytes, length(to), seed(rank, to));
}

static inline void expect_blocks(int target) {
  for (int from = 0; from < ranks; from++) expect(in + from * bytes, length(from), seed(from, target));
}

static void write_blocks(void) { fill_blocks(out); }
static void write_in_place(void) { fill_blocks(in); }
static void check_allgather(void) { expect_blocks(0); }
static void check_alltoall(void) { expect_blocks(rank); }
static void check_scatter(void) { expect(in, length(rank), seed(root, rank)); }

static void write_scatter(void) {
  if (rank == root) write_blocks();
}

static void check_gather(void) {
  if (rank == root) check_allgather();
}

THREE_FORMS(barrier, Barrier, WORLD)
THREE_FORMS(bcast, Bcast, rank == root ? out : in, bytes, MPI_BYTE, root, WORLD)
THREE_FORMS(allgather, Allgather, out, bytes, MPI_BYTE, in, bytes, MPI_BYTE, WORLD)
THREE_FORMS(alltoall, Alltoall, out, bytes, MPI_BYTE, in, bytes, MPI_BYTE, WORLD)

static void gather(void) { MPI_Gather(out, bytes, MPI_BYTE, in, bytes, MPI_BYTE, root, WORLD); }
static void scatter(void) { MPI_Scatter(out, bytes, MPI_BYTE, in, bytes, MPI_BYTE, root, WORLD); }

static void gatherv(void) {
  MPI_Gatherv(out, lengths[rank], MPI_BYTE, in, lengths, offsets, MPI_BYTE, root, WORLD);
}

static void scatterv(void) {
  MPI_Scatterv(out, lengths, offsets, MPI_BYTE, in, lengths[rank], MPI_BYTE, root, WORLD);
}

static void allgatherv(void) {
  MPI_Allgatherv(out, lengths[rank], MPI_BYTE, in, lengths, offsets, MPI_BYTE, WORLD);
}

static void alltoallv(void) {
  MPI_Alltoallv(out, lengths, offsets, MPI_BYTE, in, lengths, offsets, MPI_BYTE, WORLD);
}

static void alltoallw(void) {
  MPI_Alltoallw(out, lengths, offsets, byte_types, in, lengths, offsets, byte_types, WORLD);
}

static void alltoall_in_place(void) { MPI_Alltoall(MPI_IN_PLACE, 0, MPI_BYTE, in, bytes, MPI_BYTE, WORLD); }

const struct benchmark collectives[] = {
    THREE_ENTRIES(barrier, Barrier, NULL, NULL, .only = EMPTY),
    THREE_ENTRIES(bcast, Bcast, write_root, check_root, .crossings = 1),
    {"gather", "Gather", write_one, gather, check_gather, .copies = EACH_RANK},
    {"gatherv", "Gatherv", write_one, gatherv, check_gather, open_v, close_v, .copies = EACH_RANK},
    {"scatter", "Scatter", write_scatter, scatter, check_scatter, .copies = EACH_RANK},
    {"scatterv", "Scatterv", write_scatter, scatterv, check_scatter, open_v, close_v, .copies = EACH_RANK},
    THREE_ENTRIES(allgather, Allgather, write_one, check_allgather, .copies = EACH_RANK),
    {"allgatherv", "Allgatherv", write_one, allgatherv, check_allgather, open_v, close_v,
     .copies = EACH_RANK},
    THREE_ENTRIES(alltoall, Alltoall, write_blocks, check_alltoall, .copies = EACH_RANK),
    {"alltoallv", "Alltoallv", write_blocks, alltoallv, check_alltoall, open_pairwise, close_v,
     .copies = EACH_RANK},
    {"alltoallw", "Alltoallw", write_blocks, alltoallw, check_alltoall, open_pairwise, close_v,
     .copies = EACH_RANK},
    {"alltoall-in-place", "Alltoall in place", write_in_place, alltoall_in_place, check_alltoall,
     .copies = EACH_RANK},
    {0},
};
