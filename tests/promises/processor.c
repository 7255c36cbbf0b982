/* What differs between processors: the sign of char, the format of long double, and the size of a page. */
#include <float.h>
#include <stdint.h>
#include <unistd.h>

#include "../check.h"

TEST(char_is_ordered_as_the_compiler_orders_it) {
  char high = (char)0xf0, mine = rank ? 1 : high, greatest;
  MPI_Allreduce(&mine, &greatest, 1, MPI_CHAR, MPI_MAX, WORLD);
  CHECK(greatest == (ranks > 1 && high < 1 ? 1 : high));
}

TEST(long_double_keeps_its_last_bit) {
  long double mine = rank ? LDBL_EPSILON : 1, result;
  MPI_Allreduce(&mine, &result, 1, MPI_LONG_DOUBLE, MPI_SUM, WORLD);
  CHECK(result == 1 + (ranks - 1) * LDBL_EPSILON);
  mine = -1 - rank * LDBL_EPSILON;
  MPI_Allreduce(&mine, &result, 1, MPI_LONG_DOUBLE, MPI_MIN, WORLD);
  CHECK(result == -1 - (ranks - 1) * LDBL_EPSILON);

  char packed[16];
  MPI_Pack_external("external32", &mine, 1, MPI_LONG_DOUBLE, packed, sizeof packed, &(MPI_Aint){0});
  CHECK(!memcmp(packed, "\xbf\xff\0", 3));
  MPI_Unpack_external("external32", packed, sizeof packed, &(MPI_Aint){0}, &result, 1, MPI_LONG_DOUBLE);
  CHECK(result == mine);
}

TEST(each_part_of_a_window_starts_on_a_page) {
  int *mine;
  MPI_Win window;
  MPI_Win_allocate(sizeof *mine, sizeof *mine, MPI_INFO_NULL, WORLD, &mine, &window);
  CHECK_EQ((uintptr_t)mine % sysconf(_SC_PAGESIZE), 0);
  MPI_Win_fence(0, window);
  MPI_Put(&rank, 1, MPI_INT, next, 0, 1, MPI_INT, window);
  MPI_Win_fence(0, window);
  CHECK_EQ(*mine, previous);
  MPI_Win_free(&window);
}
