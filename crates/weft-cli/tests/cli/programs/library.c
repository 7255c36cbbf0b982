/* Stands in for an MPI library, and says whose it is. */
const char *whose(void) { return WHOSE; }
