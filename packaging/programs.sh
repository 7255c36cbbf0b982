#!/bin/sh
# What a new user does first, with the Weft that is on PATH. With the argument `python`, mpi4py is tried too.
# It writes in the working folder.
set -eu

expect() {
  wanted=$1
  shift
  got=$("$@")
  [ "$got" = "$wanted" ] || { echo "$* printed '$got', not '$wanted'" >&2; exit 1; }
}

cat >sum.c <<'END'
#include <mpi.h>
#include <stdio.h>

int main(void) {
    char library[MPI_MAX_LIBRARY_VERSION_STRING];
    int rank, sum, length;
    MPI_Init(NULL, NULL);
    MPI_Comm_rank(MPI_COMM_WORLD, &rank);
    MPI_Allreduce(&rank, &sum, 1, MPI_INT, MPI_SUM, MPI_COMM_WORLD);
    MPI_Get_library_version(library, &length);
    if (rank == 0) printf("%.4s %d\n", library, sum);
    return MPI_Finalize();
}
END
for abi in standard mpich openmpi; do
  mpicc --abi=$abi sum.c -o sum
  expect "Weft 6" mpiexec -n 4 ./sum
  expect "Weft 0" ./sum
done

# A program of another MPI's asks for names that are links in a tree, and stand-ins in a wheel.
for pair in mpich:libmpich.so.12 openmpi:libmpi_cxx.so.40; do
  mpicc --abi="${pair%:*}" -c sum.c
  cc -shared -xc /dev/null -Wl,-soname,"${pair#*:}" -o other.so
  mpicc --abi="${pair%:*}" -Wl,--no-as-needed ./other.so sum.o -o sum
  expect "Weft 1" mpirun -n 2 ./sum
done

echo '#include <shmem.h>
int main(void) { shmem_init(); int pes = shmem_n_pes(); shmem_finalize(); return pes != 2; }' >pes.c
oshcc pes.c -o pes
oshrun -n 2 ./pes
weft doctor ./sum >/dev/null

if [ "${1-}" = python ]; then
  cat >app.py <<'END'
from mpi4py import MPI

total = MPI.COMM_WORLD.allreduce(MPI.COMM_WORLD.rank)
if MPI.COMM_WORLD.rank == 0:
    print(MPI.Get_library_version()[:4], total)
END
  expect "Weft 6" mpiexec -n 4 python app.py
  expect "Weft 0" python app.py
fi
echo "all programs ran"
