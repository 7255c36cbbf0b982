/* Runs a program with cross-memory attach refused, as some containers refuse it. After
 * `--and-newer-calls` it also lacks those that old kernels and strict filters do. */
#include <errno.h>
#include <linux/filter.h>
#include <linux/seccomp.h>
#include <stddef.h>
#include <stdio.h>
#include <string.h>
#include <sys/prctl.h>
#include <sys/syscall.h>
#include <unistd.h>

#define REFUSE(call) BPF_JUMP(BPF_JMP | BPF_JEQ, call, 0, 1), BPF_STMT(BPF_RET, SECCOMP_RET_ERRNO | EPERM)

int main(int argc, char **argv) {
  struct sock_filter steps[] = {BPF_STMT(BPF_LD | BPF_ABS, offsetof(struct seccomp_data, nr)),
                                REFUSE(SYS_process_vm_readv),
                                REFUSE(SYS_process_vm_writev),
                                REFUSE(SYS_membarrier),
                                REFUSE(SYS_memfd_create),
                                REFUSE(SYS_pidfd_open),
                                REFUSE(SYS_pidfd_getfd),
                                REFUSE(SYS_close_range),
                                BPF_STMT(BPF_RET, SECCOMP_RET_ALLOW)};
  if (argc > 1 && !strcmp(argv[1], "--and-newer-calls")) argc--, argv++;
  else steps[5] = (struct sock_filter)BPF_STMT(BPF_RET, SECCOMP_RET_ALLOW);
  struct sock_fprog program = {.len = sizeof steps / sizeof *steps, .filter = steps};
  if (argc > 1 && !prctl(PR_SET_NO_NEW_PRIVS, 1L, 0L, 0L, 0L) &&
      !prctl(PR_SET_SECCOMP, SECCOMP_MODE_FILTER, &program))
    execv(argv[1], argv + 1);
  perror("no_cross_memory");
  return 1;
}
