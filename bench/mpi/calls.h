/* Calls that several families make. */
#pragma once

#include "../harness/patterns.h"

/* A library older than MPI 4 lacks these, and must still be able to load the program. */
#pragma weak MPI_Allgather_init
#pragma weak MPI_Allreduce_init
#pragma weak MPI_Alltoall_init
#pragma weak MPI_Barrier_init
#pragma weak MPI_Bcast_init
#pragma weak MPI_Neighbor_alltoall_init
#pragma weak MPI_Pready
#pragma weak MPI_Precv_init
#pragma weak MPI_Psend_init

enum { WINDOW = 48 };

static inline void round_trip(int other, int count, MPI_Datatype type) {
  if (rank < other) MPI_Send(out, count, type, other, 0, WORLD);
  MPI_Recv(in, count, type, other, 0, WORLD, MPI_STATUS_IGNORE);
  if (rank > other) MPI_Send(out, count, type, other, 0, WORLD);
}

static inline void send_bytes(void) { round_trip(partner, bytes, MPI_BYTE); }

/* Posts a receive from the previous rank and a send to the next, for each of these blocks of the buffers. */
static inline void post(int first, int blocks, MPI_Request *requests) {
  for (int i = first; i < first + blocks; i++)
    MPI_Irecv(in + i * bytes, bytes, MPI_BYTE, previous, i, WORLD, requests++);
  for (int i = first; i < first + blocks; i++)
    MPI_Isend(out + i * bytes, bytes, MPI_BYTE, next, i, WORLD, requests++);
}

static inline void exchange(int first, int blocks) {
  MPI_Request requests[2 * WINDOW];
  post(first, blocks, requests);
  MPI_Waitall(2 * blocks, requests, no_statuses);
}

static inline void exchange_window(void) { exchange(0, WINDOW); }

static inline void allreduce(void) { MPI_Allreduce(out, in, bytes / 8, MPI_DOUBLE, MPI_SUM, WORLD); }

/* In a `v` form, every second block is half as long. */
static inline int uneven(int block) { return block % 2 ? bytes - bytes / 2 : bytes; }

static MPI_Request request __attribute__((unused));

static inline void restart(void) { MPI_Start(&request), MPI_Wait(&request, MPI_STATUS_IGNORE); }
static inline void free_request(void) { MPI_Request_free(&request); }

/* Defines call_NAME, start_NAME and init_NAME: a collective as blocking, nonblocking and persistent. */
#define THREE_FORMS(name, Name, ...)                                                                         \
  static void call_##name(void) { MPI_##Name(__VA_ARGS__); }                                                 \
  static void start_##name(void) {                                                                           \
    MPI_I##name(__VA_ARGS__, &request), MPI_Wait(&request, MPI_STATUS_IGNORE);                               \
  }                                                                                                          \
  static void init_##name(void) { MPI_##Name##_init(__VA_ARGS__, MPI_INFO_NULL, &request); }

/* The three entries for those forms. The other arguments are more fields. */
#define THREE_ENTRIES(name, Name, write, check, ...)                                                         \
  {#name, #Name, write, call_##name, check, __VA_ARGS__},                                                    \
      {"i" #name, "I" #name " and Wait", write, start_##name, check, __VA_ARGS__}, {                         \
    #name "-init", "Persistent " #Name, write, restart, check, init_##name, free_request,                    \
        .needs = "MPI_" #Name "_init", .traits = FIXED_ROOT, __VA_ARGS__                                     \
  }
