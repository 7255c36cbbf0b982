/* A program that brings its own `free` gets none of the shared heap's blocks. */
#include "../check.h"

void __libc_free(void *);

void free(void *block) { __libc_free(block); }

TEST(a_large_block_is_glibcs) {
  int *data = filled(1 << 20, 1);
  MPI_Bcast(data, 1 << 20, MPI_INT, 0, WORLD);
  CONSUME(data, 1 << 20, 1);
}
