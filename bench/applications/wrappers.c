/* Notes when the program is inside MPI. Every argument of these calls travels as a word, and both targets let
 * a caller pass spare ones, so one wrapper fits all. */
#include <signal.h>

volatile sig_atomic_t inside_mpi;

#define PARAMETERS                                                                                           \
  long a, long b, long c, long d, long e, long f, long g, long h, long i, long j, long k, long l
#define WRAP(name)                                                                                           \
  int PMPI_##name(PARAMETERS);                                                                               \
  int MPI_##name(PARAMETERS) {                                                                               \
    inside_mpi = 1;                                                                                          \
    int code = PMPI_##name(a, b, c, d, e, f, g, h, i, j, k, l);                                              \
    inside_mpi = 0;                                                                                          \
    return code;                                                                                             \
  }

/* clang-format off */
WRAP(Send) WRAP(Ssend) WRAP(Rsend) WRAP(Recv) WRAP(Sendrecv) WRAP(Isend) WRAP(Issend) WRAP(Irecv) WRAP(Iprobe)
WRAP(Wait) WRAP(Waitall) WRAP(Waitany) WRAP(Test) WRAP(Testany) WRAP(Cancel) WRAP(Request_free)
WRAP(Barrier) WRAP(Bcast) WRAP(Gather) WRAP(Gatherv) WRAP(Scatter) WRAP(Scatterv) WRAP(Allgather)
WRAP(Allgatherv) WRAP(Alltoall) WRAP(Alltoallv) WRAP(Reduce) WRAP(Allreduce) WRAP(Reduce_scatter) WRAP(Scan)
WRAP(Comm_split) WRAP(Comm_dup) WRAP(Comm_free) WRAP(Cart_create) WRAP(Type_commit) WRAP(Type_free)
    /* clang-format on */
