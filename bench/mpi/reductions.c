/* Collectives that sum doubles. For a reduce-scatter, a size is what one rank gets. */
#include "calls.h"

THREE_FORMS(allreduce, Allreduce, out, in, bytes / 8, MPI_DOUBLE, MPI_SUM, WORLD)

static void write_in_place(void) { fill_doubles(in, bytes, first_term(rank)); }
static void in_place(void) { MPI_Allreduce(MPI_IN_PLACE, in, bytes / 8, MPI_DOUBLE, MPI_SUM, WORLD); }

static void maximum(void) { MPI_Allreduce(out, in, bytes / 8, MPI_DOUBLE, MPI_MAX, WORLD); }
static void check_maximum(void) { expect_doubles(in, bytes, first_term(ranks - 1), 1); }

static MPI_Op own_sum;

static void add(void *terms, void *sums, int *count, MPI_Datatype *type) {
  for (int i = 0; i < *count; i++) ((double *)sums)[i] += ((double *)terms)[i];
}

static void create_op(void) { MPI_Op_create(add, 1, &own_sum); }
static void free_op(void) { MPI_Op_free(&own_sum); }
static void with_own_op(void) { MPI_Allreduce(out, in, bytes / 8, MPI_DOUBLE, own_sum, WORLD); }

static void reduce(void) { MPI_Reduce(out, in, bytes / 8, MPI_DOUBLE, MPI_SUM, root, WORLD); }

static void check_reduce(void) {
  if (rank == root) check_sum();
}

static int *counts;

static void open_counts(void) {
  counts = allocate(ranks * sizeof *counts);
  for (int i = 0; i < ranks; i++) counts[i] = bytes / 8;
}

static void close_counts(void) { release(counts); }
static void write_blocks(void) { fill_doubles(out, (long)ranks * bytes, first_term(rank)); }
static void scatter(void) { MPI_Reduce_scatter(out, in, counts, MPI_DOUBLE, MPI_SUM, WORLD); }
static void scatter_block(void) { MPI_Reduce_scatter_block(out, in, bytes / 8, MPI_DOUBLE, MPI_SUM, WORLD); }
static void check_block(void) { expect_sum(ranks, rank * (bytes / 8)); }

static void scan(void) { MPI_Scan(out, in, bytes / 8, MPI_DOUBLE, MPI_SUM, WORLD); }
static void check_scan(void) { expect_sum(rank + 1, 0); }
static void exscan(void) { MPI_Exscan(out, in, bytes / 8, MPI_DOUBLE, MPI_SUM, WORLD); }

static void check_exscan(void) {
  if (rank > 0) expect_sum(rank, 0);
}

const struct benchmark reductions[] = {
    THREE_ENTRIES(allreduce, Allreduce, write_terms, check_sum, .step = 8),
    {"allreduce-in-place", "Allreduce in place", write_in_place, in_place, check_sum, .step = 8},
    {"allreduce-max", "Allreduce with MPI_MAX", write_terms, maximum, check_maximum, .step = 8},
    {"allreduce-user", "Allreduce with the program's own operation", write_terms, with_own_op, check_sum,
     create_op, free_op, .step = 8, .traits = HOST_ONLY},
    {"reduce", "Reduce", write_terms, reduce, check_reduce, .step = 8},
    {"reduce-scatter", "Reduce_scatter", write_blocks, scatter, check_block, open_counts, close_counts,
     .step = 8, .copies = EACH_RANK},
    {"reduce-scatter-block", "Reduce_scatter_block", write_blocks, scatter_block, check_block, .step = 8,
     .copies = EACH_RANK},
    /* Rank 0 waits for nobody, so back to back it would run ahead. */
    {"scan", "Scan", write_terms, scan, check_scan, .step = 8, .traits = ONE_BY_ONE},
    {"exscan", "Exscan", write_terms, exscan, check_exscan, .step = 8, .traits = ONE_BY_ONE},
    {0},
};
