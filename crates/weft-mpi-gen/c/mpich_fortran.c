/* What gfortran calls the procedures of MPICH's module mpi. */
#define MODULE_OPERATORS(kind) \
    ALIAS(__mpi_constants_MOD_##kind##eq, equal) ALIAS(__mpi_constants_MOD_##kind##neq, unequal)
EACH_HANDLE(MODULE_OPERATORS)

#define MODULE_SIZEOF(type, bytes)                           \
    ALIAS(__mpi_sizeofs_MOD_mpi_sizeof_##type, size_##bytes) \
    ALIAS(__mpi_sizeofs_MOD_mpi_sizeof_##type##v, size_##bytes)
MODULE_SIZEOF(ch, 1) MODULE_SIZEOF(l, 4) MODULE_SIZEOF(r, 4) MODULE_SIZEOF(d, 8) MODULE_SIZEOF(cx, 8)
MODULE_SIZEOF(i, 4) MODULE_SIZEOF(i1, 1) MODULE_SIZEOF(i2, 2) MODULE_SIZEOF(i8, 8)

/* And those of its mpi_f08, which also compares handles with integers. */
#define IN_TYPES(name, target) ALIAS(__mpi_f08_types_MOD_##name, target)
#define F08_OPERATORS(kind)                                                               \
    IN_TYPES(mpi_##kind##_eq, equal) IN_TYPES(mpi_##kind##_neq, unequal)                   \
    IN_TYPES(mpi_##kind##_f08_eq_f, equal) IN_TYPES(mpi_##kind##_f08_neq_f, unequal)       \
    IN_TYPES(mpi_##kind##_f_eq_f08, equal) IN_TYPES(mpi_##kind##_f_neq_f08, unequal)
EACH_HANDLE(F08_OPERATORS)

#define F08_SIZEOF(type, bytes) IN_TYPES(mpi_sizeof_x##type, size_##bytes)
EACH_NUMBER(F08_SIZEOF)
IN_TYPES(mpi_sizeof_character, size_1) IN_TYPES(mpi_sizeof_logical, size_4)

SYNONYM(__mpi_f08_types_MOD_mpi_status_f2f08, pmpi_status_f2f08_f08_)
SYNONYM(__mpi_f08_types_MOD_mpi_status_f082f, pmpi_status_f082f_f08_)
SYNONYM(__mpi_f08_types_MOD_pmpi_status_f2f08, pmpi_status_f2f08_f08_)
SYNONYM(__mpi_f08_types_MOD_pmpi_status_f082f, pmpi_status_f082f_f08_)
ALIAS(mpi_f_sync_reg_f08ts_, nothing)
ALIAS(pmpir_f_sync_reg_f08ts_, nothing)

#define CONSTANT(name, value) const unsigned __mpi_f08_compile_constants_MOD_##name = value;
@CONSTANTS@
CONSTANT(mpi_long_long, MPI_LONG_LONG)
CONSTANT(mpi_c_float_complex, MPI_C_FLOAT_COMPLEX)
