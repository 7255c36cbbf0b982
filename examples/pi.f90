! Integrates 4 / (1 + x^2) from 0 to 1, which gives pi. The ranks take the strips in turn.
!
!   mpifort -O2 pi.f90 -o pi && mpiexec -n 4 ./pi
program pi
  use, intrinsic :: iso_fortran_env, only: real64
  use mpi_f08
  implicit none
  integer, parameter :: strips = 1000000
  integer :: rank, ranks, strip
  real(real64) :: area, x

  call MPI_Init()
  call MPI_Comm_rank(MPI_COMM_WORLD, rank)
  call MPI_Comm_size(MPI_COMM_WORLD, ranks)

  area = 0
  do strip = rank + 1, strips, ranks
    x = (strip - 0.5_real64) / strips
    area = area + 4 / (1 + x**2) / strips
  end do
  call MPI_Allreduce(MPI_IN_PLACE, area, 1, MPI_DOUBLE_PRECISION, MPI_SUM, MPI_COMM_WORLD)

  if (abs(area - acos(-1.0_real64)) > 1e-10_real64) error stop 'the area is not pi'
  if (rank == 0) print '(f11.9, a)', area, ' agrees with the exact solution'
  call MPI_Finalize()
end program
