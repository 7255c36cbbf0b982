/* NVSHMEM's host calls, which nvshmem.h declares for any compiler. */
#include "nvshmem.h"
