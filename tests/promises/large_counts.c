/* Counts and sizes beyond 32 bits, between two ranks. */
#include "../check.h"

#include <sys/mman.h>
#include <unistd.h>

enum { PERIOD = 1 << 22, TAIL = 12345 };

static const size_t TWO_GIB = (size_t)1 << 31;

/* `body` bytes that are one small piece of memory over and over, and then some of their own. */
static unsigned char *vast(size_t body, int repeated, int tail) {
  int file = memfd_create("period", 0);
  unsigned char *data =
      mmap(NULL, body + PERIOD, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE, -1, 0);
  CHECK(data != MAP_FAILED && !ftruncate(file, PERIOD));
  for (size_t at = 0; at < body; at += PERIOD)
    CHECK(mmap(data + at, PERIOD, PROT_READ | PROT_WRITE, MAP_SHARED | MAP_FIXED | MAP_POPULATE, file, 0) !=
          MAP_FAILED);
  close(file);
  memset(data, repeated, PERIOD);
  memset(data + body, tail, TAIL);
  return data;
}

static void consume(unsigned char *data, size_t body, int repeated, int tail) {
  CHECK_EACH(data, PERIOD, repeated);
  CHECK_EACH(data + body, PERIOD, i < TAIL ? tail : 0);
  munmap(data, body + PERIOD);
}

TEST(a_type_of_more_than_four_gibibytes) {
  size_t body = 2 * TWO_GIB;
  unsigned char *data = rank == 0 ? vast(body, 1, 2) : vast(body, 0, 0);
  MPI_Datatype period, type;
  MPI_Status status;
  MPI_Count elements;
  int size;
  MPI_Type_contiguous(PERIOD, MPI_BYTE, &period);
  MPI_Type_create_struct(2, (int[]){body / PERIOD, TAIL}, (MPI_Aint[]){0, body},
                         (MPI_Datatype[]){period, MPI_BYTE}, &type);
  MPI_Type_size(committed(&type), &size);
  CHECK_EQ(size, MPI_UNDEFINED);
  if (rank == 0) MPI_Send(data, 1, type, 1, 0, WORLD);
  else {
    MPI_Recv(data, 1, type, 0, 0, WORLD, &status);
    MPI_Get_elements_x(&status, type, &elements);
    CHECK(elements == (MPI_Count)(body + TAIL) && count_of(&status, type) == 1);
  }
  MPI_Type_free(&period), MPI_Type_free(&type);
  consume(data, body, 1, 2);
}

#if MPI_VERSION >= 4
TEST(collectives_with_a_count_beyond_an_int) {
  unsigned char *out = vast(TWO_GIB, 1 << rank, 4 << rank), *in = vast(TWO_GIB, 0, 0);
  MPI_Allreduce_c(out, in, TWO_GIB + TAIL, MPI_BYTE, MPI_BOR, WORLD);
  consume(in, TWO_GIB, 3, 12);
  MPI_Bcast_c(out, TWO_GIB + TAIL, MPI_BYTE, 1, WORLD);
  consume(out, TWO_GIB, 2, 8);
}
#endif
