/* The Fortran bindings. These are the symbols that `mpif.h` and `use mpi` call, and calling them from C needs
 * no Fortran compiler. A binding's cost shows only in short calls, so there are no long ones. */
#include "../harness/patterns.h"

enum { WINDOW = 48, STATUS_WORDS = 8, LARGEST = 4096 };

typedef MPI_Fint *arg;
void mpi_send_(void *, arg, arg, arg, arg, arg, arg);
void mpi_recv_(void *, arg, arg, arg, arg, arg, arg, arg);
void mpi_isend_(void *, arg, arg, arg, arg, arg, arg, arg);
void mpi_irecv_(void *, arg, arg, arg, arg, arg, arg, arg);
void mpi_waitall_(arg, arg, arg, arg);
void mpi_allreduce_(void *, void *, arg, arg, arg, arg, arg);
void mpi_bcast_(void *, arg, arg, arg, arg, arg);
void mpi_barrier_(arg, arg);
void mpi_comm_rank_(arg, arg, arg);

static MPI_Fint world, byte_type, double_type, sum, error, statuses[2 * WINDOW * STATUS_WORDS];

/* In MPICH's interface a handle is its own Fortran form, and Intel MPI has no function to say so. */
#define C2F(Kind, handle)                                                                                    \
  (sizeof(handle) == sizeof(MPI_Fint) ? (MPI_Fint)(long)handle : MPI_##Kind##_c2f(handle))

static void start(void) {
  world = C2F(Comm, WORLD), sum = C2F(Op, MPI_SUM);
  byte_type = C2F(Type, MPI_BYTE), double_type = C2F(Type, MPI_DOUBLE_PRECISION);
}

static void round_trip(void) {
  MPI_Fint tag = 0;
  if (rank < partner) mpi_send_(out, &bytes, &byte_type, &partner, &tag, &world, &error);
  mpi_recv_(in, &bytes, &byte_type, &partner, &tag, &world, statuses, &error);
  if (rank > partner) mpi_send_(out, &bytes, &byte_type, &partner, &tag, &world, &error);
}

static void exchange(void) {
  MPI_Fint requests[2 * WINDOW], posted = 0;
  for (MPI_Fint i = 0; i < current->copies; i++)
    mpi_irecv_(in + i * bytes, &bytes, &byte_type, &previous, &i, &world, &requests[posted++], &error);
  for (MPI_Fint i = 0; i < current->copies; i++)
    mpi_isend_(out + i * bytes, &bytes, &byte_type, &next, &i, &world, &requests[posted++], &error);
  mpi_waitall_(&posted, requests, statuses, &error);
}

static void allreduce(void) {
  mpi_allreduce_(out, in, &(MPI_Fint){bytes / 8}, &double_type, &sum, &world, &error);
}
static void bcast(void) { mpi_bcast_(rank == root ? out : in, &bytes, &byte_type, &root, &world, &error); }
static void barrier(void) { mpi_barrier_(&world, &error); }

static void comm_rank(void) {
  for (MPI_Fint i = 0, own; i < 100; i++)
    if (mpi_comm_rank_(&world, &own, &error), own != rank) fail("the rank has changed");
}

static const struct benchmark benchmarks[] = {
    {"fortran-send", "Fortran's Send, round trip", write_one, round_trip, check_partner, .largest = LARGEST,
     .traits = PAIRED},
    {"fortran-exchange", "Fortran's Isend and Irecv", write_all, exchange, check_all, .largest = LARGEST,
     .copies = 1},
    {"fortran-rate", "Fortran, 48 messages each way", write_all, exchange, check_all, .only = 16,
     .copies = WINDOW},
    {"fortran-allreduce", "Fortran's Allreduce", write_terms, allreduce, check_sum, .step = 8,
     .largest = LARGEST},
    {"fortran-bcast", "Fortran's Bcast", write_root, bcast, check_root, .largest = LARGEST},
    {"fortran-barrier", "Fortran's Barrier", .call = barrier, .only = EMPTY},
    {"fortran-comm-rank", "100 calls of Fortran's Comm_rank", .call = comm_rank, .only = EMPTY},
    {0},
};

const struct program program = {(const struct family[]){{"fortran", benchmarks}, {0}}, start};
