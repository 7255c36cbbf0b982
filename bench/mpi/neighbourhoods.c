/* Collectives between the neighbours on a ring. A size is the block for one neighbour. */
#include "calls.h"

static MPI_Comm ring;
static int degree, neighbours[2], lengths[2], offsets[2];

static void find_neighbours(void) {
  neighbours[0] = previous, neighbours[1] = next;
  for (int i = 0; i < 2; i++) lengths[i] = bytes, offsets[i] = i * bytes;
}

static void open_cartesian(void) {
  find_neighbours();
  degree = 2;
  MPI_Cart_create(WORLD, 1, &ranks, &(int){1}, 0, &ring);
}

/* Two ranks get one edge, since libraries disagree on the order of double edges. */
static void open_graph(void) {
  static const int WEIGHTS[] = {1, 1};
  find_neighbours();
  degree = previous == next ? 1 : 2;
  MPI_Dist_graph_create_adjacent(WORLD, degree, neighbours, WEIGHTS, degree, neighbours, WEIGHTS,
                                 MPI_INFO_NULL, 0, &ring);
}

static void open_uneven(void) {
  open_graph();
  for (int i = 0; i < degree; i++) lengths[i] = uneven(rank + neighbours[i]);
}

static void close_ring(void) { MPI_Comm_free(&ring); }

static void write_blocks(void) {
  for (int i = 0; i < degree; i++) fill(out + offsets[i], lengths[i], seed(rank, neighbours[i]));
}

static inline void expect_blocks(int target) {
  for (int i = 0; i < degree; i++) expect(in + offsets[i], lengths[i], seed(neighbours[i], target));
}

static void check_allgather(void) { expect_blocks(0); }
static void check_alltoall(void) { expect_blocks(rank); }

THREE_FORMS(neighbor_alltoall, Neighbor_alltoall, out, bytes, MPI_BYTE, in, bytes, MPI_BYTE, ring)

static void open_persistent(void) { open_graph(), init_neighbor_alltoall(); }
static void close_persistent(void) { free_request(), close_ring(); }
static void allgather(void) { MPI_Neighbor_allgather(out, bytes, MPI_BYTE, in, bytes, MPI_BYTE, ring); }

static void alltoallv(void) {
  MPI_Neighbor_alltoallv(out, lengths, offsets, MPI_BYTE, in, lengths, offsets, MPI_BYTE, ring);
}

const struct benchmark neighbourhoods[] = {
    {"neighbor-allgather", "Neighbor_allgather, Cartesian", write_one, allgather, check_allgather,
     open_cartesian, close_ring, .copies = 2},
    {"neighbor-alltoall", "Neighbor_alltoall", write_blocks, call_neighbor_alltoall, check_alltoall,
     open_graph, close_ring, .copies = 2},
    {"ineighbor-alltoall", "Ineighbor_alltoall and Wait", write_blocks, start_neighbor_alltoall,
     check_alltoall, open_graph, close_ring, .copies = 2},
    {"neighbor-alltoall-init", "Persistent Neighbor_alltoall", write_blocks, restart, check_alltoall,
     open_persistent, close_persistent, .needs = "MPI_Neighbor_alltoall_init", .copies = 2},
    {"neighbor-alltoallv", "Neighbor_alltoallv", write_blocks, alltoallv, check_alltoall, open_uneven,
     close_ring, .copies = 2},
    {0},
};
