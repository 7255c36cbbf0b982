/* Neighbourhood collectives. */
#include "../collective.h"

enum { MOST = 8 };

/* Block `i` comes from `sources[i]`, which sent it as its block `sent_as[i]`. */
static void exchange(MPI_Comm comm, int in, const int *sources, const int *sent_as) {
  EACH_COUNT(count)
    for (nonblocking = 0; nonblocking < 2 && count < 100000; nonblocking++) {
      int *data = filled(MOST * count, rank), counts[MOST], reversed[MOST], in_order[MOST];
      MPI_Aint bytes[MOST];
      MPI_Datatype types[MOST];
      for (int i = 0; i < MOST; i++) {
        counts[i] = count, in_order[i] = i * count, reversed[i] = (in - 1 - i) * count;
        bytes[i] = i * count * sizeof(int), types[i] = MPI_INT;
      }
      for (int variant = 0; variant < 5; variant++) {
        int *got = blank(in * count), gathers = variant < 2, reverses = variant % 2;
        if (variant == 0)
          EITHER(MPI_Neighbor_allgather, MPI_Ineighbor_allgather, data, count, MPI_INT, got, count, MPI_INT,
                 comm);
        if (variant == 1)
          EITHER(MPI_Neighbor_allgatherv, MPI_Ineighbor_allgatherv, data, count, MPI_INT, got, counts,
                 reversed, MPI_INT, comm);
        if (variant == 2)
          EITHER(MPI_Neighbor_alltoall, MPI_Ineighbor_alltoall, data, count, MPI_INT, got, count, MPI_INT,
                 comm);
        if (variant == 3)
          EITHER(MPI_Neighbor_alltoallv, MPI_Ineighbor_alltoallv, data, counts, in_order, MPI_INT, got,
                 counts, reversed, MPI_INT, comm);
        if (variant == 4)
          EITHER(MPI_Neighbor_alltoallw, MPI_Ineighbor_alltoallw, data, counts, bytes, types, got, counts,
                 bytes, types, comm);
        for (int edge = 0; edge < in; edge++) {
          int *block = got + (reverses ? reversed : in_order)[edge],
              start = gathers ? 0 : sent_as[edge] * count;
          CHECK_EACH(block, count,
                     sources[edge] == MPI_PROC_NULL ? BLANK : pattern(sources[edge], start + i));
        }
        CHECK_EQ(got[in * count], BLANK);
        free(got);
      }
      free(data);
    }
  MPI_Comm_free(&comm);
}

/* A periodic dimension of one or two ranks makes the same rank a neighbour on both sides. */
TEST(on_a_grid_blocks_arrive_from_the_opposite_side) {
  for (int periodic = 0; periodic < 2; periodic++) {
    MPI_Comm grid;
    int sources[4];
    MPI_Cart_create(WORLD, 2, (int[]){ranks, 1}, (int[]){periodic, 1}, 0, &grid);
    for (int axis = 0; axis < 2; axis++)
      MPI_Cart_shift(grid, axis, 1, &sources[2 * axis], &sources[2 * axis + 1]);
    exchange(grid, 4, sources, (int[]){1, 0, 3, 2});
  }
}

TEST(repeated_edges_match_in_order) {
  MPI_Comm graph;
  int sources[] = {previous, previous, previous};
  MPI_Dist_graph_create_adjacent(WORLD, 3, sources, (int[]){1, 1, 1}, 3, (int[]){next, next, next},
                                 (int[]){1, 1, 1}, MPI_INFO_NULL, 0, &graph);
  exchange(graph, 3, sources, (int[]){0, 1, 2});
}

TEST(a_rank_may_only_send_or_only_receive) {
  MPI_Comm chain;
  int in = rank > 0, out = rank < ranks - 1, one = 1;
  MPI_Dist_graph_create_adjacent(WORLD, in, &previous, &one, out, &next, &one, MPI_INFO_NULL, 0, &chain);
  exchange(chain, in, &previous, (int[]){0});
}

#if MPI_VERSION >= 4
TEST(a_persistent_exchange_reads_its_buffer_at_each_start) {
  MPI_Comm ring;
  MPI_Request request;
  int sent[2], got[2];
  MPI_Cart_create(WORLD, 1, &ranks, (int[]){1}, 0, &ring);
  MPI_Neighbor_alltoall_init(sent, 1, MPI_INT, got, 1, MPI_INT, ring, MPI_INFO_NULL, &request);
  MPI_Comm_free(&ring);
  for (int round = 0; round < 3; round++) {
    sent[0] = pattern(rank, round), sent[1] = -sent[0];
    MPI_Start(&request);
    MPI_Wait(&request, MPI_STATUS_IGNORE);
    CHECK(got[0] == -pattern(previous, round) && got[1] == pattern(next, round));
  }
  MPI_Request_free(&request);
}
#endif
