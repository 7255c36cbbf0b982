/* usage: job [ACTION [ARGUMENT]]
   Does ACTION, then prints how many ranks and nodes took part in a sum. */
#include <arpa/inet.h>
#include <mpi.h>
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

static void count(MPI_Comm comm) {
  MPI_Comm node;
  int rank, local, sums[2] = {1, 0};
  MPI_Comm_rank(comm, &rank);
  MPI_Comm_split_type(comm, MPI_COMM_TYPE_SHARED, 0, MPI_INFO_NULL, &node);
  MPI_Comm_rank(node, &local);
  sums[1] = local == 0;
  MPI_Allreduce(MPI_IN_PLACE, sums, 2, MPI_INT, MPI_SUM, comm);
  if (rank == 0) printf("%d ranks on %d nodes\n", sums[0], sums[1]);
  MPI_Comm_free(&node);
}

/* The port's name goes through a file, which appears whole. */
static void write_port(char *port) {
  MPI_Open_port(MPI_INFO_NULL, port);
  FILE *file = fopen("port.new", "w");
  if (!file || fputs(port, file) < 0 || fclose(file) || rename("port.new", "port")) exit(1);
}

static void read_port(char *port) {
  FILE *file;
  while (!(file = fopen("port", "r"))) usleep(10000);
  if (!fgets(port, MPI_MAX_PORT_NAME, file)) exit(1);
}

/* A socket to the process that is given the same address, which is one of the two's own. */
static int socket_at(const char *host) {
  struct sockaddr_in at = {
      .sin_family = AF_INET, .sin_port = htons(4000), .sin_addr.s_addr = inet_addr(host)};
  int end = socket(AF_INET, SOCK_STREAM, 0);
  if (!bind(end, (struct sockaddr *)&at, sizeof at) && !listen(end, 1)) return accept(end, NULL, NULL);
  while (connect(end, (struct sockaddr *)&at, sizeof at)) usleep(10000);
  return end;
}

int main(int argc, char **argv) {
  const char *action = argc > 1 ? argv[1] : "", *argument = argc > 2 ? argv[2] : "0";
  char port[MPI_MAX_PORT_NAME] = "";
  MPI_Comm other, all = MPI_COMM_WORLD;
  MPI_Info info;
  int rank, size, *app, found;
  MPI_Init(&argc, &argv);
  MPI_Comm_rank(all, &rank);
  MPI_Comm_size(all, &size);
  MPI_Comm_get_parent(&other);
  MPI_Info_create(&info);
  int last = rank == size - 1;

  if (!strcmp(action, "abort") || !strcmp(action, "die")) {
    /* The others wait for a rank that they have never exchanged a message with. */
    if (last && !strcmp(action, "die")) puts("the last rank dies"), fflush(stdout), sleep(1), raise(SIGKILL);
    if (last) MPI_Abort(all, atoi(argument));
    MPI_Recv(NULL, 0, MPI_INT, size - 1, 0, all, MPI_STATUS_IGNORE);
  } else if (!strcmp(action, "linger")) {
    MPI_Barrier(all);
    if (rank == 0) fclose(fopen("running", "w"));
    for (;;) pause();
  } else if (!strcmp(action, "app")) {
    MPI_Comm_get_attr(all, MPI_APPNUM, &app, &found);
    if (last && found) printf("the last runs program %d\n", *app);
  } else if (!strcmp(action, "run")) {
    if (last && system(argument)) return 1;
  } else if (!strcmp(action, "spawn")) {
    MPI_Info_set(info, "host", argument);
    MPI_Comm_spawn(argv[0], MPI_ARGV_NULL, 2, info, 0, all, &other, MPI_ERRCODES_IGNORE);
  } else if (!strcmp(action, "join")) {
    MPI_Comm_join(socket_at(argument), &other);
  } else if (!strcmp(action, "accept")) {
    if (rank == 0) write_port(port);
    sleep(atoi(argument));
    if (!atoi(argument)) MPI_Comm_accept(port, info, 0, all, &other);
  } else if (!strcmp(action, "connect")) {
    if (rank == 0) read_port(port);
    MPI_Info_set(info, "timeout", argument);
    MPI_Comm_connect(port, info, 0, all, &other);
  }
  if (other != MPI_COMM_NULL) MPI_Intercomm_merge(other, 0, &all);
  count(all);
  MPI_Finalize();
  return 0;
}
