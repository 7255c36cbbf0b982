/* OpenSHMEM programs in which every PE waits. */
#include "../shmem/check.h"

#include <sys/wait.h>
#include <unistd.h>

TEST(barriers_on_different_teams) {
  shmem_team_t copy;
  shmem_team_split_strided(SHMEM_TEAM_WORLD, 0, 1, ranks, NULL, 0, &copy);
  if (rank == 1) shmem_team_sync(copy);
}

/* The heap is shared with a child, which is no PE. */
TEST(a_store_from_outside) {
  long *flag = shmem_calloc(1, sizeof *flag);
  if (fork() == 0) sleep(5), *(volatile long *)flag = 1, _exit(0);
  shmem_long_wait_until(flag, SHMEM_CMP_EQ, 1);
  wait(NULL);
}
