/* NVSHMEM's extensions. Programs count on nvshmem.h to declare them too, so it does. */
#include "nvshmem.h"
