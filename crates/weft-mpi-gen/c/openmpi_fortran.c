/* Open MPI has an MPI_Sizeof for each type and rank. */
#define RANK(type, bytes, rank) \
    ALIAS(mpi_sizeof_##type##_##rank##_, size_##bytes) ALIAS(pmpi_sizeof_##type##_##rank##_, size_##bytes)
#define FOUR_RANKS(type, bytes, a, b, c, d) \
    RANK(type, bytes, a) RANK(type, bytes, b) RANK(type, bytes, c) RANK(type, bytes, d)
#define RANKS(type, bytes)                                                              \
    FOUR_RANKS(type, bytes, scalar, r1, r2, r3) FOUR_RANKS(type, bytes, r4, r5, r6, r7) \
    FOUR_RANKS(type, bytes, r8, r9, r10, r11) FOUR_RANKS(type, bytes, r12, r13, r14, r15)
EACH_NUMBER(RANKS)

/* Its mpi_f08 passes arguments as Weft's does. These are gfortran's names for the rest of that module. */
#define MODULE_OPERATORS(kind)                             \
    ALIAS(__mpi_f08_types_MOD_ompi_##kind##_op_eq, equal) \
    ALIAS(__mpi_f08_types_MOD_ompi_##kind##_op_ne, unequal)
EACH_HANDLE(MODULE_OPERATORS)
ALIAS(mpi_f_sync_reg_f08_, nothing)
