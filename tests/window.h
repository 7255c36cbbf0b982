/* A window of ints, of any kind that every set of ranks can open. */
#pragma once

#include "check.h"

static const int FLAVORS[] = {MPI_WIN_FLAVOR_CREATE, MPI_WIN_FLAVOR_ALLOCATE, MPI_WIN_FLAVOR_DYNAMIC};
#define EACH_FLAVOR(flavor)                                                                                  \
  for (int kind_ = 0, flavor; kind_ < LENGTH(FLAVORS) && (flavor = FLAVORS[kind_], 1); kind_++)

typedef struct {
  MPI_Win win;
  int flavor, *own;
  MPI_Aint *starts;
} Window;

/* Its ints are BLANK. */
static inline Window open_window(int flavor, long count) {
  Window window = {.flavor = flavor, .starts = calloc(ranks, sizeof(MPI_Aint))};
  MPI_Aint bytes = count * sizeof(int);
  if (flavor == MPI_WIN_FLAVOR_ALLOCATE) {
    MPI_Win_allocate(bytes, sizeof(int), MPI_INFO_NULL, WORLD, &window.own, &window.win);
    if (bytes) memset(window.own, BLANK, bytes);
  } else if (flavor == MPI_WIN_FLAVOR_CREATE) {
    MPI_Win_create(window.own = blank(count), bytes, sizeof(int), MPI_INFO_NULL, WORLD, &window.win);
  } else {
    MPI_Win_create_dynamic(MPI_INFO_NULL, WORLD, &window.win);
    MPI_Win_attach(window.win, window.own = blank(count), bytes);
    MPI_Get_address(window.own, &window.starts[rank]);
  }
  MPI_Allgather(MPI_IN_PLACE, 0, MPI_DATATYPE_NULL, window.starts, 1, MPI_AINT, WORLD);
  return window;
}

/* The displacement of a rank's int. */
static inline MPI_Aint at(const Window *window, int target, long index) {
  return window->flavor == MPI_WIN_FLAVOR_DYNAMIC ? window->starts[target] + index * sizeof(int) : index;
}

static inline void close_window(Window *window) {
  MPI_Win_free(&window->win);
  if (window->flavor != MPI_WIN_FLAVOR_ALLOCATE) free(window->own);
  free(window->starts);
}
