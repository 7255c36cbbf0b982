/* MPICH's ABI. */
typedef long MPI_Aint;
typedef long long MPI_Offset;
typedef long long MPI_Count;

typedef int MPI_Comm, MPI_Datatype, MPI_Errhandler, MPI_Group, MPI_Info, MPI_Message, MPI_Op, MPI_Request,
    MPI_Session, MPI_Win;
typedef struct ADIOI_FileD *MPI_File;

typedef struct MPI_Status {
    int count_lo, count_hi_and_cancelled;
    int MPI_SOURCE, MPI_TAG, MPI_ERROR;
} MPI_Status;

int MPIR_Dup_fn(int handle, int keyval, void *state, void *in, void *out, int *flag);
#define MPI_COMM_DUP_FN MPIR_Dup_fn
#define MPI_TYPE_DUP_FN MPIR_Dup_fn
#define MPI_WIN_DUP_FN MPIR_Dup_fn
#define MPI_T_PVAR_ALL_HANDLES ((MPI_T_pvar_handle)1)
