/* Rank 1 dies while the others depend on it. Where the runner sends no signal, it checks what is said. */
#include "../check.h"

#include <signal.h>
#include <unistd.h>

enum { COUNT = 4 << 20 };

TEST(with_a_child_that_holds_its_sockets) {
  barrier();
  if (rank == 1 && fork() == 0) setsid(), sleep(600);
  if (rank == 1) raise(SIGKILL);
}

TEST(while_its_buffer_is_being_read) {
  MPI_Request request;
  if (rank == 0) MPI_Recv(blank(COUNT), COUNT, MPI_INT, 1, 0, WORLD, MPI_STATUS_IGNORE);
  if (rank == 1) MPI_Isend(blank(COUNT), COUNT, MPI_INT, 0, 0, WORLD, &request), raise(SIGKILL);
}

TEST(with_a_lock_that_others_want) {
  MPI_Win win;
  void *base;
  MPI_Win_allocate(8, 1, MPI_INFO_NULL, WORLD, &base, &win);
  if (rank != 1) barrier();
  MPI_Win_lock(MPI_LOCK_EXCLUSIVE, 0, 0, win);
  barrier(), raise(SIGKILL);
}

/* The last rank says when the others are about to wait for it. */
TEST(not_until_it_is_told) {
  barrier();
  if (rank == ranks - 1) puts("ready"), fflush(stdout), pause();
  MPI_Recv(&(int){0}, 1, MPI_INT, next, 9, WORLD, MPI_STATUS_IGNORE);
}
