#!/bin/sh
# Installed as `lammps` and `hpcc`: one rank of that application, under the timer, on a small input.
set -eu
here=$(dirname "$0")
export WEFT_TIMED=$(basename "$0") OMP_NUM_THREADS=1 OPENBLAS_NUM_THREADS=1
case $WEFT_TIMED in
lammps) set -- lmp -in "$here/../melt.in" -log none -screen none -nocite ;;
*) set -- hpcc ;;
esac
program=$(command -v "$1") || { echo "failure $1 is not on the PATH"; exit 1; }
ldd "$program" | grep -q 'libmpi\.so\.40' && interface=openmpi || interface=mpich
# Only Weft runs a program that was built for another interface than its own.
[ -n "${WEFT_JOB:-}" ] || [ "$(basename "$here")" = $interface ] || exit 0

folder=$(mktemp -d)
trap 'rm -r "$folder"' EXIT
trap 'exit 1' INT TERM
cd "$folder"
# One matrix of order 256 in blocks of 8, on one row of ranks. The values are known by their line.
printf '%s\n' title title report 8 1 256 1 8 0 1 1 "${OMPI_COMM_WORLD_SIZE:-${PMI_SIZE:-${SLURM_NTASKS:-2}}}" 16.0 \
  1 2 1 4 1 2 1 1 1 1 1 1 2 64 0 0 1 8 title 0 0 0 0 >hpccinf.txt
LD_PRELOAD="$here/../$interface/timer.so" "$@"
! grep -qs '^Success=0' hpccoutf.txt || { echo "failure HPC Challenge reports wrong results"; exit 1; }
