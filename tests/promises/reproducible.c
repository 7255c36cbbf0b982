/* The bits of a floating-point sum do not depend on the count, the position, the rank or the call. */
#include "../collective.h"

#include <math.h>

enum { SUMS = 29 };

/* They span many orders of magnitude, so that another order of adding gives another result. */
static double term(int sum) {
  uint64_t seed = rank * SUMS + sum;
  double digits = random_below(&seed, 1 << 30) / 7.0 - 7e7;
  return ldexp(digits, random_below(&seed, 12));
}

TEST(every_call_adds_in_one_order) {
  double wanted[SUMS];
  for (int sum = 0; sum < SUMS; sum++)
    MPI_Reduce(&(double){term(sum)}, &wanted[sum], 1, MPI_DOUBLE, MPI_SUM, 0, WORLD);
  MPI_Bcast(wanted, SUMS, MPI_DOUBLE, 0, WORLD);

  for (int call = 0; call < 3; call++)
    EACH_FORM()
      EACH_COUNT(count) {
        int block = count / ranks, root = count % ranks,
            results = call == 2                   ? block
                      : call == 0 || rank == root ? count
                                                  : 0;
        double *out = calloc(count + 1, sizeof *out), *in = calloc(count + 1, sizeof *in);
        for (int i = 0; i < count; i++) in[i] = out[i] = i < SUMS ? term(i) : out[i - SUMS];
        void *from = in_place && (call != 1 || rank == root) ? MPI_IN_PLACE : out;
        if (call == 0) EITHER(MPI_Allreduce, MPI_Iallreduce, from, in, count, MPI_DOUBLE, MPI_SUM, WORLD);
        if (call == 1) EITHER(MPI_Reduce, MPI_Ireduce, from, in, count, MPI_DOUBLE, MPI_SUM, root, WORLD);
        if (call == 2)
          EITHER(MPI_Reduce_scatter_block, MPI_Ireduce_scatter_block, from, in, block, MPI_DOUBLE, MPI_SUM,
                 WORLD);
        CHECK_EACH(in, results, wanted[(i + (call == 2 ? rank * block : 0)) % SUMS]);
        free(out), free(in);
      }
}
