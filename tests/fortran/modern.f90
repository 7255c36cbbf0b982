! What only mpi_f08 has: keywords, an optional ierror, large counts and typed handles.
program modern
  use mpi_f08
  implicit none
  type(MPI_Datatype) :: huge_type
  type(MPI_Request) :: requests(2)
  type(MPI_Status) :: statuses(2)
  integer(MPI_COUNT_KIND) :: bytes, counts(4)
  integer(MPI_ADDRESS_KIND) :: places(1)
  integer, asynchronous :: sent(2), got(2)
  integer :: rank, ranks, small, combiner, as_integers(MPI_STATUS_SIZE)
  class(*), allocatable :: anything
  call MPI_Init()
  call MPI_Comm_rank(comm=MPI_COMM_WORLD, rank=rank)
  call MPI_Comm_size(size=ranks, comm=MPI_COMM_WORLD)

  call MPI_Type_contiguous(2_MPI_COUNT_KIND**33, MPI_INTEGER, huge_type)
  call MPI_Type_size(huge_type, bytes)
  call MPI_Type_size(huge_type, small)
  if (bytes /= 2_MPI_COUNT_KIND**35 .or. small /= MPI_UNDEFINED) error stop 'large counts'
  call MPI_Type_get_envelope(huge_type, counts(1), counts(2), counts(3), counts(4), combiner)
  if (any(counts /= [0, 0, 1, 1]) .or. combiner /= MPI_COMBINER_CONTIGUOUS) error stop 'envelope'

  sent = [3, 4]; counts = 2; places = 0
  call MPI_Gatherv(sent, counts(1), MPI_INTEGER, got, counts, places, MPI_INTEGER, 0, MPI_COMM_SELF)
  if (any(got /= sent)) error stop 'arrays of large counts'

  call MPI_Irecv(got, 2, MPI_INTEGER, 0, 6, MPI_COMM_SELF, requests(1))
  call PMPI_Isend(sent(2), 1, MPI_INTEGER, 0, 6, MPI_COMM_SELF, requests(2))
  call MPI_Waitall(2, array_of_requests=requests, array_of_statuses=statuses)
  call MPI_Status_f082f(statuses(1), as_integers)
  if (got(1) /= 4 .or. as_integers(MPI_TAG) /= 6) error stop 'statuses'

  ! A blocking call takes a strided section.
  counts = [1, 2, 3, 4]
  call MPI_Allreduce(MPI_IN_PLACE, counts(::2), 2, MPI_COUNT, MPI_SUM, MPI_COMM_WORLD)
  if (any(counts /= [ranks, 2, 3 * ranks, 4])) error stop 'sections'

  call MPI_Sizeof(cmplx(1, 2, selected_real_kind(18)), small)
  call MPI_Type_create_f90_complex(18, MPI_UNDEFINED, huge_type)
  call MPI_Type_size(huge_type, bytes)
  if (small /= 32 .or. bytes /= 32) error stop 'wide kinds'

  ! This needs the tables in the modules' object file.
  allocate (anything, source=MPI_COMM_SELF)
  if (storage_size(anything) /= 32) error stop 'polymorphism'

  call MPI_Finalize()
  if (rank == 0) print '(a, i0, a)', 'passed on ', ranks, ' ranks of Weft'
end program
