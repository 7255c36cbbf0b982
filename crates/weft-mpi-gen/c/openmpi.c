#include <stdio.h>

#define ATTRIBUTE_FNS(prefix, handle)                                                               \
    DUP_FN(prefix##_DUP_FN, handle)                                                                 \
    int prefix##_NULL_COPY_FN(handle old, int key, void *state, void *in, void *out, int *flag) {   \
        *flag = 0;                                                                                  \
        return MPI_SUCCESS;                                                                         \
    }                                                                                               \
    int prefix##_NULL_DELETE_FN(handle old, int key, void *value, void *state) { return MPI_SUCCESS; }

ATTRIBUTE_FNS(OMPI_C_MPI, MPI_Comm)
ATTRIBUTE_FNS(OMPI_C_MPI_COMM, MPI_Comm)
ATTRIBUTE_FNS(OMPI_C_MPI_TYPE, MPI_Datatype)
ATTRIBUTE_FNS(OMPI_C_MPI_WIN, MPI_Win)

/* Open MPI 4's header makes every C++ file import these five, whether or not it uses the bindings. */
#define CXX_BINDING(symbol, name)                                                    \
    void symbol(void) {                                                              \
        fputs("weft: " name " is part of MPI's C++ bindings, which Weft lacks\n", stderr); \
        PMPI_Abort(MPI_COMM_WORLD, MPI_ERR_UNSUPPORTED_OPERATION);                   \
    }

CXX_BINDING(_ZN3MPI4CommC2Ev, "MPI::Comm::Comm")
CXX_BINDING(_ZN3MPI3Win4FreeEv, "MPI::Win::Free")
CXX_BINDING(_ZN3MPI8Datatype4FreeEv, "MPI::Datatype::Free")
CXX_BINDING(ompi_mpi_cxx_op_intercept, "MPI::Op::Init")
CXX_BINDING(ompi_op_set_cxx_callback, "MPI::Op::Init")
