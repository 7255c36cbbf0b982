/* Programs that fork, start other programs, and own their signals and timers. */
#define THREAD_LEVEL MPI_THREAD_FUNNELED
#include "../check.h"

#include <errno.h>
#include <signal.h>
#include <sys/time.h>
#include <sys/wait.h>
#include <unistd.h>

static struct sigaction handlers_at_start[NSIG];
static sigset_t mask_at_start;
static volatile sig_atomic_t ticks;

static void tick(int number) { ticks++; }

/* From before MPI_Init to after MPI_Finalize, a timer interrupts whatever system call is under way. */
__attribute__((constructor)) static void take_the_signals(void) {
  sigaction(SIGALRM, &(struct sigaction){.sa_handler = tick}, NULL);
  setitimer(ITIMER_REAL, &(struct itimerval){{0, 700}, {0, 50}}, NULL);
  for (int number = 1; number < SIGSYS; number++) sigaction(number, NULL, &handlers_at_start[number]);
  sigprocmask(SIG_BLOCK, NULL, &mask_at_start);
}

static void pause_for(double seconds) {
  for (double start = MPI_Wtime(); MPI_Wtime() - start < seconds;) pause();
}

/* Passes data round the ring, and does `meanwhile` while it is on its way. */
static void exchange(int count, void meanwhile(void)) {
  int *out = filled(count, rank), *in = blank(count);
  MPI_Request requests[2];
  MPI_Irecv(in, count, MPI_INT, previous, 0, WORLD, &requests[0]);
  MPI_Isend(out, count, MPI_INT, next, 0, WORLD, &requests[1]);
  meanwhile();
  MPI_Waitall(2, requests, MPI_STATUSES_IGNORE);
  CONSUME(in, count, previous);
  CONSUME(out, count, rank);
}

static void dawdle(void) { pause_for(rank * 0.004); }

TEST(the_programs_signals_stay_its_own) {
  sigset_t mask;
  EACH_COUNT(count) exchange(count, dawdle);
  if (rank == 0) pause_for(0.3);
  barrier();
  sigprocmask(SIG_BLOCK, NULL, &mask);
  for (int number = 1; number < SIGSYS; number++) {
    struct sigaction now;
    sigaction(number, NULL, &now);
    CHECK(now.sa_handler == handlers_at_start[number].sa_handler);
    CHECK_EQ(sigismember(&mask, number), sigismember(&mask_at_start, number));
  }
  CHECK(ticks > 0);
}

/* If one of the library's threads took it, the process would die. */
TEST(a_blocked_signal_waits_for_the_program) {
  sigset_t set, before;
  int number;
  exchange(300000, dawdle);
  sigemptyset(&set), sigaddset(&set, SIGUSR2), sigprocmask(SIG_BLOCK, &set, &before);
  kill(getpid(), SIGUSR2);
  exchange(300000, dawdle);
  CHECK(!sigwait(&set, &number) && number == SIGUSR2);
  sigprocmask(SIG_SETMASK, &before, NULL);
}

static void fork_and_exit(void) {
  int status;
  fflush(NULL);
  pid_t child = fork();
  if (child == 0) free(filled(100000, 0)), exit(7);
  while (waitpid(child, &status, 0) < 0) CHECK_EQ(errno, EINTR);
  CHECK(WIFEXITED(status) && WEXITSTATUS(status) == 7);
}

TEST(a_child_that_exits_takes_nothing_with_it) {
  EACH_COUNT(count) exchange(count, fork_and_exit);
}

/* Runs one test of this program, after `launcher`. */
static void run_self(const char *launcher, const char *ending) {
  char self[4096] = "", command[8400], output[256] = "";
  CHECK(readlink("/proc/self/exe", self, sizeof self - 1) > 0);
  snprintf(command, sizeof command, "%s '%s' the_programs_signals_stay_its_own", launcher, self);
  FILE *pipe = popen(command, "r");
  for (size_t length = 0; !feof(pipe);)
    clearerr(pipe), length += fread(output + length, 1, 255 - length, pipe);
  CHECK(pclose(pipe) == 0 && strstr(output, ending));
}

static void start_mpi_programs(void) {
  run_self("", "passed on 1 ranks");
  if (rank == 0) run_self("\"$WEFT_TEST_PREFIX/bin/mpiexec\" -n 3", "passed on 3 ranks");
}

TEST(a_rank_may_start_other_mpi_programs) { exchange(300000, start_mpi_programs); }

TEST(started_programs_inherit_none_of_the_librarys_descriptors) {
  EACH_COUNT(count) exchange(count, dawdle);
  CHECK_EQ(system("! ls -l /proc/self/fd/ | grep -E 'socket:|memfd:|anon_inode:'"), 0);
}
