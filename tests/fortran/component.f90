! gfortran passes a copy of an array's component, which a nonblocking call must not take for the array.
program component
  use mpi_f08
  implicit none
  type cell
    integer :: charge, mass
  end type
  type(cell), asynchronous :: cells(2)
  integer, asynchronous :: from_zero(0:1)
  type(MPI_Request) :: request
  integer :: rank, ranks, code, class
  call MPI_Init()
  call MPI_Comm_rank(MPI_COMM_WORLD, rank)
  call MPI_Comm_size(MPI_COMM_WORLD, ranks)
  call MPI_Comm_set_errhandler(MPI_COMM_SELF, MPI_ERRORS_RETURN)

  cells = cell(0, 0)
  call MPI_Irecv(cells%mass, 2, MPI_INTEGER, 0, 0, MPI_COMM_SELF, request, code)
  if (code == MPI_SUCCESS) then
    call MPI_Send([5, 6], 2, MPI_INTEGER, 0, 0, MPI_COMM_SELF)
    call MPI_Wait(request, MPI_STATUS_IGNORE)
    if (any(cells%mass /= [5, 6])) error stop 'a component was lost'
  else
    call MPI_Error_class(code, class)
    if (class /= MPI_ERR_BUFFER) error stop 'a component got the wrong error'
  end if

  ! A copy counts from 0, but so may a variable.
  call MPI_Irecv(from_zero, 2, MPI_INTEGER, 0, 1, MPI_COMM_SELF, request, code)
  if (code /= MPI_SUCCESS) error stop 'a variable was refused'
  call MPI_Send([7, 8], 2, MPI_INTEGER, 0, 1, MPI_COMM_SELF)
  call MPI_Wait(request, MPI_STATUS_IGNORE)
  if (any(from_zero /= [7, 8])) error stop 'a variable was lost'

  call MPI_Finalize()
  if (rank == 0) print '(a, i0, a)', 'passed on ', ranks, ' ranks of Weft'
end program
