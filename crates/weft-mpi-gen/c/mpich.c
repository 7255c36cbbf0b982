DUP_FN(MPIR_Dup_fn, MPI_Comm)

/* In MPICH's own header these three sentinels are variables. */
static int *const unweighted = MPI_UNWEIGHTED, *const weights_empty = MPI_WEIGHTS_EMPTY;
static const MPI_T_pvar_handle all_handles = MPI_T_PVAR_ALL_HANDLES;
#undef MPI_UNWEIGHTED
#undef MPI_WEIGHTS_EMPTY
#undef MPI_T_PVAR_ALL_HANDLES
extern int *const MPI_UNWEIGHTED __attribute__((alias("unweighted")));
extern int *const MPI_WEIGHTS_EMPTY __attribute__((alias("weights_empty")));
extern const MPI_T_pvar_handle MPI_T_PVAR_ALL_HANDLES __attribute__((alias("all_handles")));
