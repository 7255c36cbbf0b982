/* The collectives that combine data, with every operation. */
#include "../collective.h"

#include <complex.h>

TEST(reduce) {
  EACH_FORM()
    EACH_COUNT(count)
      EACH_ROOT(root, count) {
        int keep = in_place && rank == root, *out = filled(count, rank),
            *in = keep ? filled(count, rank) : blank(count);
        EITHER(MPI_Reduce, MPI_Ireduce, keep ? MPI_IN_PLACE : out, rank == root ? in : NULL, count, MPI_INT,
               MPI_SUM, root, WORLD);
        if (rank == root) CHECK_EACH(in, count + 1, i < count ? pattern_sum(ranks, i) : BLANK);
        CONSUME(out, count, rank);
        free(in);
      }
}

TEST(allreduce_and_scans) {
  for (int call = 0; call < 3; call++)
    EACH_FORM()
      EACH_COUNT(count) {
        int *out = filled(count, rank), *in = in_place ? filled(count, rank) : blank(count);
        int terms = (int[]){ranks, rank + 1, rank}[call];
        void *from = in_place ? MPI_IN_PLACE : out;
        if (call == 0) EITHER(MPI_Allreduce, MPI_Iallreduce, from, in, count, MPI_INT, MPI_SUM, WORLD);
        if (call == 1) EITHER(MPI_Scan, MPI_Iscan, from, in, count, MPI_INT, MPI_SUM, WORLD);
        if (call == 2) EITHER(MPI_Exscan, MPI_Iexscan, from, in, count, MPI_INT, MPI_SUM, WORLD);
        if (terms) CHECK_EACH(in, count + 1, i < count ? pattern_sum(terms, i) : BLANK);
        CONSUME(out, count, rank);
        free(in);
      }
}

TEST(reduce_scatter) {
  for (int uneven = 0; uneven < 2; uneven++)
    EACH_FORM()
      EACH_COUNT(count) {
        int counts[ranks], total = 0, first = 0;
        for (int r = 0; r < ranks; r++) {
          if (r == rank) first = total;
          total += counts[r] = uneven ? count * ((r + 1) % 3) / 2 : count;
        }
        int *out = filled(total, rank), *in = in_place ? filled(total, rank) : blank(counts[rank]);
        void *from = in_place ? MPI_IN_PLACE : out;
        if (uneven)
          EITHER(MPI_Reduce_scatter, MPI_Ireduce_scatter, from, in, counts, MPI_INT, MPI_SUM, WORLD);
        else
          EITHER(MPI_Reduce_scatter_block, MPI_Ireduce_scatter_block, from, in, count, MPI_INT, MPI_SUM,
                 WORLD);
        CHECK_EACH(in, counts[rank], pattern_sum(ranks, first + i));
        CHECK_EQ(in[in_place ? total : counts[rank]], BLANK);
        CONSUME(out, total, rank);
        free(in);
      }
}

enum { TERMS = 131 };

/* Small enough that no product over a few ranks is rounded. */
static int term(int r, int index) { return (r * 5 + index * 3 + index / 7) % 5 - 2; }

/* Checks an operation against C's own, written as an expression in `a` and `b`. */
#define CHECK_OP(c, type, op, value, expression)                                                             \
  do {                                                                                                       \
    c out[TERMS], in[TERMS];                                                                                 \
    for (int i = 0, r = rank; i < TERMS; i++) out[i] = value;                                                \
    MPI_Allreduce(out, in, TERMS, type, op, WORLD);                                                          \
    for (int i = 0; i < TERMS; i++) {                                                                        \
      int r = 0;                                                                                             \
      c a = value;                                                                                           \
      for (r = 1; r < ranks; r++) {                                                                          \
        c b = value;                                                                                         \
        a = expression;                                                                                      \
      }                                                                                                      \
      if (in[i] != a) FAIL("%s of %s is wrong at %d", #op, #c, i);                                           \
    }                                                                                                        \
  } while (0)

#define CHECK_FIELD(c, type, value)                                                                          \
  CHECK_OP(c, type, MPI_SUM, value, a + b);                                                                  \
  CHECK_OP(c, type, MPI_PROD, value, a *b)

#define CHECK_REAL(c, type)                                                                                  \
  CHECK_FIELD(c, type, term(r, i) + ((c) - 1 > 0 ? 2 : 0));                                                  \
  CHECK_OP(c, type, MPI_MIN, term(r, i), a < b ? a : b);                                                     \
  CHECK_OP(c, type, MPI_MAX, term(r, i), a > b ? a : b)

#define CHECK_LOGICAL(c, type)                                                                               \
  CHECK_OP(c, type, MPI_LAND, term(r, i), a &&b);                                                            \
  CHECK_OP(c, type, MPI_LOR, term(r, i), a || b);                                                            \
  CHECK_OP(c, type, MPI_LXOR, term(r, i), !a != !b)

#define CHECK_BITWISE(c, type)                                                                               \
  CHECK_OP(c, type, MPI_BAND, pattern(r, i), a &b);                                                          \
  CHECK_OP(c, type, MPI_BOR, pattern(r, i), a | b);                                                          \
  CHECK_OP(c, type, MPI_BXOR, pattern(r, i), a ^ b)

#define CHECK_INTEGER(c, type)                                                                               \
  CHECK_REAL(c, type);                                                                                       \
  CHECK_LOGICAL(c, type);                                                                                    \
  CHECK_BITWISE(c, type)

TEST(every_operation_on_integers) {
  CHECK_INTEGER(signed char, MPI_SIGNED_CHAR);
  CHECK_INTEGER(unsigned char, MPI_UNSIGNED_CHAR);
  CHECK_INTEGER(short, MPI_SHORT);
  CHECK_INTEGER(uint16_t, MPI_UINT16_T);
  CHECK_INTEGER(int, MPI_INT);
  CHECK_INTEGER(unsigned, MPI_UNSIGNED);
  CHECK_INTEGER(long long, MPI_LONG_LONG);
  CHECK_INTEGER(uint64_t, MPI_UINT64_T);
  CHECK_REAL(MPI_Aint, MPI_AINT);
  CHECK_REAL(MPI_Fint, MPI_INTEGER);
  CHECK_LOGICAL(_Bool, MPI_C_BOOL);
  CHECK_BITWISE(unsigned char, MPI_BYTE);
}

TEST(every_operation_on_floats) {
  CHECK_REAL(float, MPI_FLOAT);
  CHECK_REAL(double, MPI_DOUBLE);
  CHECK_REAL(long double, MPI_LONG_DOUBLE);
  CHECK_FIELD(float complex, MPI_C_FLOAT_COMPLEX, term(r, i) + term(i, r) * I);
  CHECK_FIELD(double complex, MPI_C_DOUBLE_COMPLEX, term(r, i) + term(i, r) * I);
  CHECK_FIELD(long double complex, MPI_C_LONG_DOUBLE_COMPLEX, term(r, i) + term(i, r) * I);
}

/* Ranks tie often, and the lower rank has the higher index. */
#define CHECK_LOCATED(c, type)                                                                               \
  for (int sign = -1; sign <= 1; sign += 2)                                                                  \
    for (int count = 3; count < 50000; count *= 101) {                                                       \
      struct {                                                                                               \
        c value;                                                                                             \
        int index;                                                                                           \
      } *pairs = calloc(count, sizeof *pairs);                                                               \
      for (int i = 0; i < count; i++) pairs[i].value = term(rank / 2, i), pairs[i].index = -rank;            \
      MPI_Allreduce(MPI_IN_PLACE, pairs, count, type, sign < 0 ? MPI_MINLOC : MPI_MAXLOC, WORLD);            \
      for (int i = 0; i < count; i++) {                                                                      \
        int best = 0;                                                                                        \
        for (int r = 1; r < ranks; r++) best = sign * term(r / 2, i) >= sign * term(best / 2, i) ? r : best; \
        CHECK(pairs[i].value == term(best / 2, i) && pairs[i].index == -best);                               \
      }                                                                                                      \
      free(pairs);                                                                                           \
    }

TEST(extremes_are_located) {
  CHECK_LOCATED(short, MPI_SHORT_INT);
  CHECK_LOCATED(int, MPI_2INT);
  CHECK_LOCATED(long, MPI_LONG_INT);
  CHECK_LOCATED(float, MPI_FLOAT_INT);
  CHECK_LOCATED(double, MPI_DOUBLE_INT);
  CHECK_LOCATED(long double, MPI_LONG_DOUBLE_INT);
}

/* The function x -> scale * x + shift. Composing them does not commute. The type leaves `gap` out. */
struct affine {
  unsigned gap, scale, shift;
};

static MPI_Datatype affine_type;

static void compose(void *from, void *into, int *count, MPI_Datatype *type) {
  struct affine *left = from, *right = into;
  int size;
  CHECK(*type == affine_type);
  MPI_Type_size(*type, &size);
  CHECK_EQ(size, 8);
  for (int i = 0; i < *count; i++) {
    right[i].shift = left[i].scale * right[i].shift + left[i].shift;
    right[i].scale *= left[i].scale;
  }
}

static struct affine affine_of(int r, int index) { return (struct affine){77, 3 + 2 * r, pattern(r, index)}; }

static void check_composed(const struct affine *got, int count, int first, int terms) {
  for (int i = 0; i < count && terms > 0; i++) {
    unsigned value = 1;
    for (int r = terms; r--;) value = affine_of(r, first + i).scale * value + affine_of(r, first + i).shift;
    CHECK(got[i].scale + got[i].shift == value && got[i].gap == 77);
  }
}

TEST(a_user_operation_keeps_rank_order) {
  MPI_Datatype fields;
  MPI_Op op;
  int commutes;
  MPI_Type_create_indexed_block(1, 2, (int[]){1}, MPI_UNSIGNED, &fields);
  MPI_Type_create_resized(fields, 0, sizeof(struct affine), &affine_type);
  MPI_Datatype type = committed(&affine_type);
  MPI_Op_create(compose, 0, &op);
  MPI_Op_commutative(op, &commutes);
  CHECK(!commutes);
  for (int call = 0; call < 5; call++)
    EACH_FORM()
      for (int count = 1; count < 50000; count *= 31) {
        int total = call == 4 ? count * ranks : count, root = count % ranks;
        struct affine *out = calloc(total, sizeof *out), *in = calloc(total, sizeof *in);
        for (int i = 0; i < total; i++) out[i] = in[i] = affine_of(rank, i);
        void *from = in_place && (call != 3 || rank == root) ? MPI_IN_PLACE : out;
        if (call == 0) EITHER(MPI_Allreduce, MPI_Iallreduce, from, in, count, type, op, WORLD);
        if (call == 1) EITHER(MPI_Scan, MPI_Iscan, from, in, count, type, op, WORLD);
        if (call == 2) EITHER(MPI_Exscan, MPI_Iexscan, from, in, count, type, op, WORLD);
        if (call == 3) EITHER(MPI_Reduce, MPI_Ireduce, from, in, count, type, op, root, WORLD);
        if (call == 4)
          EITHER(MPI_Reduce_scatter_block, MPI_Ireduce_scatter_block, from, in, count, type, op, WORLD);
        int terms[] = {ranks, rank + 1, rank, rank == root ? ranks : 0, ranks};
        check_composed(in, count, call == 4 ? rank * count : 0, terms[call]);
        free(out), free(in);
      }

  struct affine left = affine_of(0, 0), right = affine_of(1, 0);
  MPI_Reduce_local(&left, &right, 1, type, op);
  check_composed(&right, 1, 0, 2);
  MPI_Op_free(&op), MPI_Type_free(&fields), MPI_Type_free(&type);
  CHECK(op == MPI_OP_NULL);
}

TEST(reduce_local_needs_no_other_rank) {
  int *left = filled(1000, 0), *right = filled(1000, 1);
  MPI_Reduce_local(left, right, 1000, MPI_INT, MPI_SUM);
  CHECK_EACH(right, 1000, pattern_sum(2, i));
  CONSUME(left, 1000, 0);
  free(right);
}
