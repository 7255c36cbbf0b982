/* What gfortran calls the procedures of MPICH's module mpi. */
#define MODULE_OPERATORS(kind) \
    ALIAS(__mpi_constants_MOD_##kind##eq, equal) ALIAS(__mpi_constants_MOD_##kind##neq, unequal)
EACH_HANDLE(MODULE_OPERATORS)

#define MODULE_SIZEOF(type, bytes)                           \
    ALIAS(__mpi_sizeofs_MOD_mpi_sizeof_##type, size_##bytes) \
    ALIAS(__mpi_sizeofs_MOD_mpi_sizeof_##type##v, size_##bytes)
MODULE_SIZEOF(ch, 1) MODULE_SIZEOF(l, 4) MODULE_SIZEOF(r, 4) MODULE_SIZEOF(d, 8) MODULE_SIZEOF(cx, 8)
MODULE_SIZEOF(i, 4) MODULE_SIZEOF(i1, 1) MODULE_SIZEOF(i2, 2) MODULE_SIZEOF(i8, 8)
