/* Spawned jobs. A child is this program, told by its first argument what to do. */
#include "../harness.h"

#include <dirent.h>
#include <mpi.h>
#include <signal.h>
#include <unistd.h>

static char *self;

/* The merged ranks pass long data round a ring, and count themselves. */
static void work_together(MPI_Comm inter, int high) {
  MPI_Comm all;
  int me, size, sum, *got = blank(300007);
  MPI_Intercomm_merge(inter, high, &all);
  MPI_Comm_rank(all, &me), MPI_Comm_size(all, &size);
  int *data = filled(300007, me);
  MPI_Sendrecv(data, 300007, MPI_INT, (me + 1) % size, 0, got, 300007, MPI_INT, MPI_ANY_SOURCE, 0, all,
               MPI_STATUS_IGNORE);
  CONSUME(got, 300007, (me + size - 1) % size);
  MPI_Allreduce(&me, &sum, 1, MPI_INT, MPI_SUM, all);
  CHECK_EQ(sum, size * (size - 1) / 2);
  MPI_Comm_free(&all), free(data);
}

static MPI_Comm start(MPI_Comm comm, char *job, int count) {
  MPI_Comm children;
  MPI_Comm_spawn(self, (char *[]){job, NULL}, count, MPI_INFO_NULL, 0, comm, &children, MPI_ERRCODES_IGNORE);
  return children;
}

static void child(MPI_Comm parent, int argc, char **argv) {
  int *app, found;
  MPI_Comm_get_attr(MPI_COMM_WORLD, MPI_APPNUM, &app, &found);
  if (!strcmp(argv[1], "work")) work_together(parent, 1);
  if (!strcmp(argv[1], "crash")) raise(SIGKILL);
  if (!strcmp(argv[1], "hang")) MPI_Send(&(int){getpid()}, 1, MPI_INT, 0, 0, parent), pause();
  if (!strcmp(argv[1], "words"))
    CHECK(argc == 5 && !strcmp(argv[2], ":") && !strcmp(argv[3], "-n $x") && !*argv[4] && *app == 0);
  if (!strcmp(argv[1], "folder")) CHECK(!strcmp(getcwd(NULL, 0), "/") && *app == 1 && rank > 0);
  if (!strcmp(argv[1], "leave")) {
    MPI_Request request;
    MPI_Isend(filled(300007, 5), 300007, MPI_INT, 0, 0, parent, &request);
    return (void)MPI_Request_free(&request);
  }
  MPI_Comm_disconnect(&parent);
  MPI_Comm_get_parent(&parent);
  CHECK(parent == MPI_COMM_NULL);
  if (!strcmp(argv[1], "linger")) usleep(700000), puts("the child has finished");
}

TEST(parents_and_children_merge) {
  MPI_Comm children = start(MPI_COMM_WORLD, "work", 3);
  work_together(children, 0);
  MPI_Comm_disconnect(&children);
}

TEST(each_program_gets_its_own_arguments_and_folder) {
  MPI_Comm children;
  MPI_Info infos[2] = {MPI_INFO_NULL};
  int codes[] = {BLANK, BLANK, BLANK, BLANK};
  char **arguments[] = {(char *[]){"words", ":", "-n $x", "", NULL}, (char *[]){"folder", NULL}};
  MPI_Info_create(&infos[1]), MPI_Info_set(infos[1], "wdir", "/");
  MPI_Comm_spawn_multiple(2, (char *[]){self, self}, arguments, (int[]){1, 2}, infos, ranks - 1,
                          MPI_COMM_WORLD, &children, codes);
  CHECK_EACH(codes, 4, i < 3 ? MPI_SUCCESS : BLANK);
  MPI_Comm_disconnect(&children), MPI_Info_free(&infos[1]);
}

TEST(a_child_that_finalises_still_delivers_what_it_sent) {
  MPI_Comm children = start(MPI_COMM_SELF, "leave", 1);
  int *got = blank(300007);
  usleep(100000);
  MPI_Recv(got, 300007, MPI_INT, 0, 0, children, MPI_STATUS_IGNORE);
  CONSUME(got, 300007, 5);
}

static int open_files(void) {
  int count = 0;
  DIR *folder = opendir("/proc/self/fd");
  while (readdir(folder)) count++;
  closedir(folder);
  return count;
}

TEST(children_that_end_leave_no_files_open_and_fail_no_receive) {
  MPI_Request request;
  int got, before = open_files();
  MPI_Irecv(&got, 1, MPI_INT, MPI_ANY_SOURCE, 0, MPI_COMM_WORLD, &request);
  for (int round = 0; round < 12; round++) {
    MPI_Comm children = start(MPI_COMM_WORLD, "nothing", 1);
    MPI_Comm_disconnect(&children);
  }
  CHECK(open_files() < before + 12);
  MPI_Send(&rank, 1, MPI_INT, next, 0, MPI_COMM_WORLD);
  MPI_Wait(&request, MPI_STATUS_IGNORE);
  CHECK_EQ(got, previous);
}

TEST(a_program_that_never_starts_mpi_is_an_error_on_all_ranks) {
  MPI_Comm children;
  MPI_Comm_set_errhandler(MPI_COMM_WORLD, MPI_ERRORS_RETURN);
  CHECK_EQ(MPI_Comm_spawn("true", MPI_ARGV_NULL, 2, MPI_INFO_NULL, 0, MPI_COMM_WORLD, &children,
                          MPI_ERRCODES_IGNORE),
           MPI_ERR_SPAWN);
  CHECK(children == MPI_COMM_NULL);
}

/* Starts one child that ends in its own way. */
static void outlast(char *job) {
  int process;
  MPI_Comm children = start(MPI_COMM_WORLD, job, 1);
  if (!strcmp(job, "linger")) return (void)MPI_Comm_disconnect(&children);
  MPI_Recv(&process, 1, MPI_INT, MPI_ANY_SOURCE, 0, children, MPI_STATUS_IGNORE);
  printf("%d\n", process), fflush(stdout), raise(SIGKILL);
}

static void barrier(void) { MPI_Barrier(MPI_COMM_WORLD); }

int main(int argc, char **argv) {
  MPI_Comm parent;
  MPI_Init(&argc, &argv);
  MPI_Comm_rank(MPI_COMM_WORLD, &rank), MPI_Comm_size(MPI_COMM_WORLD, &ranks);
  MPI_Comm_get_parent(&parent);
  self = argv[0];
  if (parent != MPI_COMM_NULL) child(parent, argc, argv);
  else if (argc > 1) outlast(argv[1]);
  else run_tests(argc, argv, barrier);
  MPI_Finalize();
  if (argc == 1 && rank == 0) printf("passed on %d ranks of Weft\n", ranks);
  return 0;
}
