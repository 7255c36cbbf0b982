! Prints the first word of the MPI library's name.
program which
  use mpi_f08
  implicit none
  character(len=MPI_MAX_LIBRARY_VERSION_STRING) :: name
  integer :: length
  call MPI_Init()
  call MPI_Get_library_version(name, length)
  print '(a)', name(:4)
  call MPI_Finalize()
end program
