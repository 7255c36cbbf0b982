/* Two ranks of one node, on whatever network their library was told to use, beside a bare TCP socket.
 * It prints the median of several samples of each case. */
#include <arpa/inet.h>
#include <mpi.h>
#include <netinet/tcp.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

enum { SAMPLES = 15, WINDOW = 64, LONGEST = 4 << 20 };
static const double SAMPLE_SECONDS = 0.004;

static int rank, bare;
static char *out, *in;

static void open_bare_socket(void) {
  struct sockaddr_in address = {.sin_family = AF_INET, .sin_addr.s_addr = htonl(INADDR_LOOPBACK)};
  struct sockaddr *any = (struct sockaddr *)&address;
  socklen_t length = sizeof address;
  int on = 1;
  bare = socket(AF_INET, SOCK_STREAM, 0);
  if (rank == 0 && (bind(bare, any, length) || listen(bare, 1) || getsockname(bare, any, &length))) abort();
  MPI_Bcast(&address, sizeof address, MPI_BYTE, 0, MPI_COMM_WORLD);
  if (rank == 0 ? (bare = accept(bare, NULL, NULL)) < 0 : connect(bare, any, length)) abort();
  setsockopt(bare, IPPROTO_TCP, TCP_NODELAY, &on, sizeof on);
}

/* It polls, as the libraries do. A socket that blocks is several times slower. */
static void bare_ping_pong(int bytes) {
  if (rank == 0) send(bare, out, bytes, 0);
  for (ssize_t done = 0, got; done < bytes; done += got > 0 ? got : 0)
    got = recv(bare, in + done, bytes - done, MSG_DONTWAIT);
  if (rank == 1) send(bare, out, bytes, 0);
}

static void ping_pong(int bytes) {
  if (rank == 0) MPI_Send(out, bytes, MPI_BYTE, 1, 0, MPI_COMM_WORLD);
  MPI_Recv(in, bytes, MPI_BYTE, 1 - rank, 0, MPI_COMM_WORLD, MPI_STATUS_IGNORE);
  if (rank == 1) MPI_Send(out, bytes, MPI_BYTE, 0, 0, MPI_COMM_WORLD);
}

/* As OSU's bandwidth and message rate. */
static void stream(int bytes) {
  MPI_Request requests[WINDOW];
  MPI_Status statuses[WINDOW];
  for (int at = 0; at < WINDOW; at++)
    if (rank == 0) MPI_Isend(out, bytes, MPI_BYTE, 1, 0, MPI_COMM_WORLD, &requests[at]);
    else MPI_Irecv(in, bytes, MPI_BYTE, 0, 0, MPI_COMM_WORLD, &requests[at]);
  MPI_Waitall(WINDOW, requests, statuses);
  if (rank == 0) MPI_Recv(in, 1, MPI_BYTE, 1, 1, MPI_COMM_WORLD, MPI_STATUS_IGNORE);
  else MPI_Send(out, 1, MPI_BYTE, 0, 1, MPI_COMM_WORLD);
}

static double sample(void run(int), int bytes, int rounds) {
  MPI_Barrier(MPI_COMM_WORLD);
  double start = MPI_Wtime();
  for (int round = 0; round < rounds; round++) run(bytes);
  return (MPI_Wtime() - start) / rounds;
}

static int by_value(const void *a, const void *b) {
  return (*(double *)a > *(double *)b) - (*(double *)a < *(double *)b);
}

static void measure(const char *name, void run(int), int bytes, int messages) {
  double times[SAMPLES];
  sample(run, bytes, 2);
  int rounds = 1 + SAMPLE_SECONDS / sample(run, bytes, 2);
  MPI_Bcast(&rounds, 1, MPI_INT, 0, MPI_COMM_WORLD);
  for (int at = 0; at < SAMPLES; at++) times[at] = sample(run, bytes, rounds);
  qsort(times, SAMPLES, sizeof *times, by_value);
  if (rank == 0) printf("%s/%d %.3f\n", name, bytes, times[SAMPLES / 2] / messages * 1e6);
}

int main(int argc, char **argv) {
  MPI_Init(&argc, &argv);
  MPI_Comm_rank(MPI_COMM_WORLD, &rank);
  out = memset(aligned_alloc(4096, LONGEST), 1, LONGEST);
  in = memset(aligned_alloc(4096, LONGEST), 2, LONGEST);
  open_bare_socket();
  measure("socket", bare_ping_pong, 8, 2);
  for (int bytes = 8; bytes <= LONGEST; bytes *= bytes < 4096 ? 512 : 4)
    measure("latency", ping_pong, bytes, 2);
  for (int bytes = 8; bytes <= LONGEST / 4; bytes *= bytes < 4096 ? 512 : 4)
    measure("stream", stream, bytes, WINDOW);
  MPI_Finalize();
}
