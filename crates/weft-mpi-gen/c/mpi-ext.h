/* Weft's extensions to MPI. mpi.h declares their functions. */
#ifndef WEFT_MPI_EXT_H
#define WEFT_MPI_EXT_H

#include "mpi.h"

/* Every build accepts CUDA buffers. MPIX_Query_cuda_support tells whether this machine has a driver. */
#define MPIX_CUDA_AWARE_SUPPORT 1
#define MPIX_ROCM_AWARE_SUPPORT 0

#endif
