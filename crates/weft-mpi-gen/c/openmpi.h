/* Open MPI's ABI. The struct tags are part of it, through C++ name mangling. */
typedef ptrdiff_t MPI_Aint;
typedef long long MPI_Offset;
typedef long long MPI_Count;

typedef struct ompi_communicator_t *MPI_Comm;
typedef struct ompi_datatype_t *MPI_Datatype;
typedef struct ompi_errhandler_t *MPI_Errhandler;
typedef struct ompi_file_t *MPI_File;
typedef struct ompi_group_t *MPI_Group;
typedef struct ompi_info_t *MPI_Info;
typedef struct ompi_message_t *MPI_Message;
typedef struct ompi_op_t *MPI_Op;
typedef struct ompi_request_t *MPI_Request;
typedef struct ompi_instance_t *MPI_Session;
typedef struct ompi_win_t *MPI_Win;

typedef struct ompi_status_public_t {
    int MPI_SOURCE, MPI_TAG, MPI_ERROR;
    int _cancelled;
    size_t _ucount;
} MPI_Status;

int OMPI_C_MPI_COMM_DUP_FN(MPI_Comm, int keyval, void *state, void *in, void *out, int *flag);
int OMPI_C_MPI_TYPE_DUP_FN(MPI_Datatype, int keyval, void *state, void *in, void *out, int *flag);
int OMPI_C_MPI_WIN_DUP_FN(MPI_Win, int keyval, void *state, void *in, void *out, int *flag);
#define MPI_COMM_DUP_FN OMPI_C_MPI_COMM_DUP_FN
#define MPI_TYPE_DUP_FN OMPI_C_MPI_TYPE_DUP_FN
#define MPI_WIN_DUP_FN OMPI_C_MPI_WIN_DUP_FN
#define MPI_T_PVAR_ALL_HANDLES ((MPI_T_pvar_handle)-1)
