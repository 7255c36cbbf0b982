! Array sections with gaps, in every sort of call of mpi_f08.
program sections
  use mpi_f08
  implicit none
  type(MPI_Comm) :: world
  integer :: rank, ranks, next, previous, i
  call MPI_Init()
  world = MPI_COMM_WORLD
  call MPI_Comm_rank(world, rank)
  call MPI_Comm_size(world, ranks)
  next = mod(rank + 1, ranks); previous = mod(rank + ranks - 1, ranks)
  if (.not. MPI_SUBARRAYS_SUPPORTED) error stop 'MPI_SUBARRAYS_SUPPORTED'
  call messages()
  call collectives()
  call accesses()
  call files()
  call mistakes()
  call MPI_Finalize()
  if (rank == 0) print '(a, i0, a)', 'passed on ', ranks, ' ranks of Weft'
contains
  subroutine messages()
    real(8), allocatable, asynchronous :: cube(:, :, :), got(:, :, :)
    real(8), allocatable :: wanted(:, :, :)
    integer, asynchronous :: from(20), into(20)
    character(len=3), asynchronous :: words(4)
    type(MPI_Request) :: requests(2)
    type(MPI_Status) :: statuses(2)
    type(MPI_Datatype) :: every_other
    integer :: count, round

    ! A face of 80 KB, received backwards.
    cube = reshape([(i + rank, i = 1, 40000)], [4, 100, 100])
    allocate (got(0:3, 100, 100), source=0d0)
    wanted = got
    wanted(1, 100:1:-1, :) = cube(2, :, :) - rank + previous
    call MPI_Irecv(got(1, 100:1:-1, :), 10000, MPI_REAL8, previous, 0, world, requests(1))
    call MPI_Issend(cube(2, :, :), 10000, MPI_REAL8, next, 0, world, requests(2))
    call MPI_Waitall(2, requests, statuses)
    call MPI_Get_count(statuses(1), MPI_REAL8, count)
    if (any(got /= wanted) .or. count /= 10000) error stop 'a face'

    ! Displacements count in the section, and the rest of it is the program's.
    call MPI_Type_vector(3, 1, 2, MPI_INTEGER, every_other)
    call MPI_Type_commit(every_other)
    call MPI_Recv_init(into(2::3), 1, every_other, previous, 1, world, requests(1))
    call MPI_Send_init(from(::2), 3_MPI_COUNT_KIND, MPI_INTEGER, next, 1, world, requests(2))
    call MPI_Type_free(every_other)
    do round = 1, 2
      from = [(round * i, i = 1, 20)]; into = 0
      call MPI_Startall(2, requests)
      into(5) = 7
      call MPI_Waitall(2, requests, MPI_STATUSES_IGNORE)
      if (any(into([2, 8, 14, 5]) /= [round, 3 * round, 5 * round, 7])) error stop 'a datatype in a section'
      if (sum(into) /= 9 * round + 7) error stop 'the gaps'
    end do
    call MPI_Request_free(requests(1)); call MPI_Request_free(requests(2))

    into = 0
    call MPI_Precv_init(into(::4), 2, 2_MPI_COUNT_KIND, MPI_INTEGER, previous, 2, world, MPI_INFO_NULL, requests(1))
    call MPI_Psend_init(from(::5), 4, 1_MPI_COUNT_KIND, MPI_INTEGER, next, 2, world, MPI_INFO_NULL, requests(2))
    call MPI_Startall(2, requests)
    from = [(i, i = 1, 20)]
    call MPI_Pready_range(0, 3, requests(2))
    call MPI_Waitall(2, requests, MPI_STATUSES_IGNORE)
    if (any(into(::4) /= [1, 6, 11, 16, 0]) .or. sum(into) /= 34) error stop 'partitions'
    call MPI_Request_free(requests(1)); call MPI_Request_free(requests(2))

    words = ['one', 'two', 'six', 'ten']
    call MPI_Sendrecv(words(::2), 5, MPI_CHARACTER, next, 3, words(2::2), 6, MPI_CHARACTER, previous, 3, world, &
        MPI_STATUS_IGNORE)
    if (any(words /= ['one', 'one', 'six', 'sin'])) error stop 'strings'
  end subroutine

  subroutine collectives()
    integer, asynchronous :: from(6), into(9), table(2, 2 * ranks), counts(ranks), places(ranks)
    type(MPI_Request) :: request
    integer, allocatable, asynchronous :: gathered(:)
    integer :: round, position
    character :: packed(2, 40)

    call MPI_Allreduce_init(from(::2), into(::3), 3, MPI_INTEGER, MPI_SUM, world, MPI_INFO_NULL, request)
    do round = 1, 2
      from = [(round * i, i = 1, 6)]; into = 0
      call MPI_Start(request)
      call MPI_Wait(request, MPI_STATUS_IGNORE)
      if (any(into /= round * ranks * [1, 0, 0, 3, 0, 0, 5, 0, 0])) error stop 'a persistent reduction'
    end do
    into = 0
    call MPI_Wait(request, MPI_STATUS_IGNORE)
    call MPI_Request_free(request)
    if (any(into /= 0) .or. request /= MPI_REQUEST_NULL) error stop 'an inactive request'

    table = -1; table(1, 2 * rank + 1) = rank; counts = 1; places = [(2 * i, i = 0, ranks - 1)]
    call MPI_Iallgatherv(MPI_IN_PLACE, 0, MPI_INTEGER, table(1, :), counts, places, MPI_INTEGER, world, request)
    table(1, 2) = 9
    call MPI_Wait(request, MPI_STATUS_IGNORE)
    if (any(table(1, ::2) /= places / 2) .or. table(1, 2) /= 9 .or. any(table(2, :) /= -1)) error stop 'blocks'

    if (rank == 0) allocate (gathered(ranks))
    call MPI_Igather(rank, 1, MPI_INTEGER, gathered, 1, MPI_INTEGER, 0, world, request)
    call MPI_Wait(request, MPI_STATUS_IGNORE)
    if (rank == 0) then
      if (any(gathered /= places / 2)) error stop 'a buffer that only the root has'
    end if

    position = 0
    call MPI_Pack(from(6:1:-2), 3, MPI_INTEGER, packed(1, :), 40, position, world)
    position = 4
    call MPI_Unpack(packed(1, :), 40, position, into(::8), 2, MPI_INTEGER, world)
    if (any(into(::8) /= [8, 4])) error stop 'packing'
  end subroutine

  subroutine accesses()
    integer, asynchronous :: memory(3), from(6), into(6)
    type(MPI_Win) :: window
    memory = 10; from = [(i, i = 1, 6)]; into = 0
    call MPI_Win_create(memory, 12_MPI_ADDRESS_KIND, 4, MPI_INFO_NULL, world, window)
    call MPI_Win_fence(0, window)
    call MPI_Get_accumulate(from(::2), 3, MPI_INTEGER, into(2::2), 3, MPI_INTEGER, next, 0_MPI_ADDRESS_KIND, &
        3, MPI_INTEGER, MPI_SUM, window)
    call MPI_Win_fence(0, window)
    call MPI_F_sync_reg(memory)
    if (any(memory /= [11, 13, 15]) .or. any(into /= [0, 10, 0, 10, 0, 10])) error stop 'an accumulate'
    call MPI_Win_free(window)
  end subroutine

  subroutine files()
    integer, asynchronous :: from(6), into(9)
    type(MPI_File) :: file
    type(MPI_Request) :: request
    from = [(i + rank, i = 1, 6)]; into = 0
    call MPI_File_open(world, 'sections.dat', MPI_MODE_RDWR + MPI_MODE_CREATE + MPI_MODE_DELETE_ON_CLOSE, &
        MPI_INFO_NULL, file)
    call MPI_File_set_view(file, 12_MPI_OFFSET_KIND * rank, MPI_INTEGER, MPI_INTEGER, 'external32', MPI_INFO_NULL)
    call MPI_File_iwrite(file, from(::2), 3, MPI_INTEGER, request)
    call MPI_Request_free(request)
    call MPI_File_iread_at_all(file, 0_MPI_OFFSET_KIND, into(::3), 3, MPI_INTEGER, request)
    call MPI_Wait(request, MPI_STATUS_IGNORE)
    if (any(into(::3) /= from(::2)) .or. count(into /= 0) /= 3) error stop 'a file'
    call MPI_File_close(file)
  end subroutine

  subroutine mistakes()
    integer, asynchronous :: items(6)
    type(MPI_Win) :: window
    integer :: code
    call MPI_Comm_set_errhandler(world, MPI_ERRORS_RETURN)
    call MPI_Send(items(::2), 4, MPI_INTEGER, next, 0, world, code)
    if (code /= MPI_ERR_BUFFER) error stop 'more than the section holds'
    call MPI_Win_create(items(::2), 12_MPI_ADDRESS_KIND, 4, MPI_INFO_NULL, world, window, code)
    if (code /= MPI_ERR_BASE) error stop 'a window with gaps'
  end subroutine
end program
