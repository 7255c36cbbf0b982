/* Preloaded into an application, it reports the time from MPI_Init to MPI_Finalize, and the part inside MPI
 * of the rank that waits least. A timer samples that part, since two clock readings cost more than many a
 * call. */
#define _GNU_SOURCE
#include <mpi.h>
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/syscall.h>
#include <time.h>
#include <unistd.h>

#include "../harness/sampler.h"

enum { PERIOD_NS = 197000 };

extern volatile sig_atomic_t inside_mpi;
static volatile sig_atomic_t samples[2];
static timer_t timer;
static double start_us, first_hand_off;

static void take_sample(int signal) { samples[inside_mpi]++; }

int MPI_Init(int *argc, char ***argv) {
  int code = PMPI_Init(argc, argv);
  struct sigevent event = {.sigev_notify = SIGEV_THREAD_ID, .sigev_signo = SIGPROF};
  event._sigev_un._tid = syscall(SYS_gettid); /* glibc 2.17 has no gettid */
  open_sampler(0);
  first_hand_off = hand_off_us();
  if (sigaction(SIGPROF, &(struct sigaction){.sa_handler = take_sample, .sa_flags = SA_RESTART}, NULL) ||
      timer_create(CLOCK_MONOTONIC, &event, &timer) ||
      timer_settime(timer, 0, &(struct itimerspec){{0, PERIOD_NS}, {0, PERIOD_NS}}, NULL))
    fail("cannot start a timer");
  start_us = now_us();
  return code;
}

int MPI_Finalize(void) {
  double took = now_us() - start_us;
  timer_delete(timer);
  double figures[] = {took, -took * samples[1] / (samples[0] + samples[1] ?: 1)};
  keep_largest(figures, 2);
  double hand_off = hand_off_us();
  /* A run in which the cores moved counts for no placement. */
  if (is_far(hand_off) != is_far(first_hand_off)) hand_off = 0;
  for (int i = 0; i < 2; i++) {
    char name[64];
    snprintf(name, sizeof name, "%s-%s", getenv("WEFT_TIMED"), i ? "in-mpi" : "total");
    report(name, 0, i ? -figures[i] : figures[i], hand_off);
  }
  return PMPI_Finalize();
}
