/* Runs a test of a collective in each of its forms. */
#pragma once

#include "check.h"

static int nonblocking, in_place __attribute__((unused));

#define EACH_FORM()                                                                                          \
  for (nonblocking = 0; nonblocking < 2; nonblocking++)                                                      \
    for (in_place = 0; in_place < 2; in_place++)

/* Every rank is the root for small counts, and one is for large ones. */
#define EACH_ROOT(root, count)                                                                               \
  for (int root = (count) > 100 ? (count) % ranks : 0, end_ = (count) > 100 ? root + 1 : ranks; root < end_; \
       root++)

/* Calls the blocking function or the nonblocking one. */
#define EITHER(blocking, started, ...)                                                                       \
  do {                                                                                                       \
    MPI_Request request_ = MPI_REQUEST_NULL;                                                                 \
    if (nonblocking) started(__VA_ARGS__, &request_);                                                        \
    else blocking(__VA_ARGS__);                                                                              \
    MPI_Wait(&request_, MPI_STATUS_IGNORE);                                                                  \
  } while (0)
