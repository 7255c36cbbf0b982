! What differs between Fortran and C. It asks only what MPI 3.1 does, through mpif.h (-DMPIF),
! mpi_f08 (-DF08) or else the module mpi.
#ifdef F08
#define HANDLE(kind) type(kind)
#define STATUS(name) type(MPI_Status) :: name
#define STATUSES(name, n) type(MPI_Status) :: name(n)
#define FIELD(name, field) name%field
#define FIELD_OF(name, i, field) name(i)%field
#else
#define HANDLE(kind) integer
#define STATUS(name) integer :: name(MPI_STATUS_SIZE)
#define STATUSES(name, n) integer :: name(MPI_STATUS_SIZE, n)
#define FIELD(name, field) name(field)
#define FIELD_OF(name, i, field) name(field, i)
#endif
#define CHECK(condition) call check(condition, __LINE__)

module checks
  use, intrinsic :: iso_c_binding, only: c_ptr, c_f_pointer, c_loc
#if defined(F08)
  use mpi_f08
#elif !defined(MPIF)
  use mpi
#endif
  implicit none
#ifdef MPIF
  include 'mpif.h'
#endif
  integer, parameter :: wide = MPI_ADDRESS_KIND
  integer(wide), parameter :: big = 2_wide**40 + 5
  integer :: rank, ranks, left, right, e, calls = 0
contains
  subroutine check(condition, line)
    logical, intent(in) :: condition
    integer, intent(in) :: line
    if (condition) return
    write (0, '(a, i0, a, i0)') 'rank ', rank, ' failed at line ', line
    call MPI_Abort(MPI_COMM_WORLD, 1, e)
  end subroutine

  subroutine statuses_and_indices()
    HANDLE(MPI_Request) :: requests(3)
    STATUS(status)
    STATUSES(statuses, 3)
    integer, volatile :: got(4), sent(4)
    integer :: index, count, indices(3)
    logical :: flag
    sent = rank
    call MPI_Sendrecv(sent, 3, MPI_INTEGER, right, 7, got, 4, MPI_INTEGER, MPI_ANY_SOURCE, MPI_ANY_TAG, &
                      MPI_COMM_WORLD, status, e)
    call MPI_Get_count(status, MPI_INTEGER, count, e)
    CHECK(FIELD(status, MPI_SOURCE) == left .and. FIELD(status, MPI_TAG) == 7)
    CHECK(count == 3 .and. all(got(:3) == left))

    requests = MPI_REQUEST_NULL
    call MPI_Irecv(got, 1, MPI_INTEGER, left, 8, MPI_COMM_WORLD, requests(3), e)
    call PMPI_Send(sent, 1, MPI_INTEGER, right, 8, MPI_COMM_WORLD, e)
    call MPI_Waitany(3, requests, index, MPI_STATUS_IGNORE, e)
    CHECK(index == 3 .and. requests(3) == MPI_REQUEST_NULL)
    call MPI_Testany(3, requests, index, flag, status, e)
    CHECK(flag .and. index == MPI_UNDEFINED)

    call MPI_Isend(sent, 1, MPI_INTEGER, MPI_PROC_NULL, 0, MPI_COMM_WORLD, requests(2), e)
    call MPI_Waitsome(3, requests, count, indices, MPI_STATUSES_IGNORE, e)
    CHECK(count == 1 .and. indices(1) == 2)

    call MPI_Isend(sent, 1, MPI_INTEGER, right, 9, MPI_COMM_WORLD, requests(1), e)
    call MPI_Irecv(got, 1, MPI_INTEGER, left, 9, MPI_COMM_WORLD, requests(3), e)
    call MPI_Waitall(3, requests, statuses, e)
    CHECK(FIELD_OF(statuses, 3, MPI_TAG) == 9 .and. all(requests == MPI_REQUEST_NULL))
    CHECK(FIELD(MPI_STATUS_IGNORE, MPI_TAG) == 0)
  end subroutine

  subroutine sentinels()
    HANDLE(MPI_Datatype) :: absolute, types(2)
    HANDLE(MPI_Comm) :: ring
    integer(wide) :: addresses(2)
    integer, volatile :: total(4)
    real(8), volatile :: half
    integer :: in, out
    logical :: weighted
    total = rank + 1
    call MPI_Allreduce(MPI_IN_PLACE, total, 4, MPI_INTEGER, MPI_SUM, MPI_COMM_WORLD, e)
    CHECK(all(total == ranks * (ranks + 1) / 2))

    total = rank; half = rank + 0.5d0
    types = [MPI_INTEGER, MPI_DOUBLE_PRECISION]
    call MPI_Get_address(total, addresses(1), e)
    call MPI_Get_address(half, addresses(2), e)
    call MPI_Type_create_struct(2, [4, 1], addresses, types, absolute, e)
    call MPI_Type_commit(absolute, e)
    call MPI_Bcast(MPI_BOTTOM, 1, absolute, 0, MPI_COMM_WORLD, e)
    CHECK(all(total == 0) .and. half < 1)
    types = MPI_DATATYPE_NULL
    call MPI_Type_get_contents(absolute, 3, 2, 2, total, addresses, types, e)
    CHECK(types(1) == MPI_INTEGER .and. types(2) == MPI_DOUBLE_PRECISION)
    call MPI_Type_free(absolute, e)
    CHECK(absolute == MPI_DATATYPE_NULL)

    call MPI_Dist_graph_create_adjacent(MPI_COMM_WORLD, 1, [left], MPI_UNWEIGHTED, 1, [right], MPI_UNWEIGHTED, &
                                        MPI_INFO_NULL, .false., ring, e)
    call MPI_Dist_graph_neighbors_count(ring, in, out, weighted, e)
    CHECK(.not. weighted)
    call MPI_Comm_free(ring, e)
  end subroutine

  subroutine logicals()
    HANDLE(MPI_Comm) :: grid
    integer :: dims(2), coords(2)
    logical :: periods(2), flags(4)
    call MPI_Cart_create(MPI_COMM_WORLD, 2, [ranks, 1], [.false., .true.], .false., grid, e)
    call MPI_Cart_get(grid, 2, dims, periods, coords, e)
    CHECK(all(periods .eqv. [.false., .true.]) .and. coords(1) == rank)
    flags = [.true., .false., rank == 0, rank /= 0]
    call MPI_Allreduce(MPI_IN_PLACE, flags, 4, MPI_LOGICAL, MPI_LOR, grid, e)
    CHECK(all(flags .eqv. [.true., .false., .true., ranks > 1]))
    call MPI_Comm_free(grid, e)
  end subroutine

  subroutine strings()
    HANDLE(MPI_Info) :: info
    character(len=MPI_MAX_OBJECT_NAME) :: name
    character(len=8) :: values(2)
    integer :: length
    logical :: flag
    name = repeat('x', len(name))
    call MPI_Comm_set_name(MPI_COMM_WORLD, 'the world   ', e)
    call MPI_Comm_get_name(MPI_COMM_WORLD, name, length, e)
    CHECK(name == 'the world' .and. length == 9)

    call MPI_Info_create(info, e)
    call MPI_Info_set(info, '  a key ', ' exactly8  ', e)
    values = 'xxxxxxxx'
    call MPI_Info_get(info, 'a key', 8, values(1), flag, e)
    CHECK(flag .and. values(1) == 'exactly8' .and. values(2) == 'xxxxxxxx')
    call MPI_Info_get_nthkey(info, 0, name, e)
    CHECK(name == 'a key')
    call MPI_Info_free(info, e)
  end subroutine

  subroutine copy_plus_state(comm, key, state, in, out, flag, error)
    HANDLE(MPI_Comm) :: comm
    integer :: key, error
    integer(wide) :: state, in, out
    logical :: flag
    CHECK(comm == MPI_COMM_WORLD .and. key /= MPI_KEYVAL_INVALID)
    out = in + state; flag = .true.; error = MPI_SUCCESS
  end subroutine

  subroutine count_deletion(comm, key, value, state, error)
    HANDLE(MPI_Comm) :: comm
    integer :: key, error
    integer(wide) :: value, state
    CHECK(comm /= MPI_COMM_NULL .and. key /= MPI_KEYVAL_INVALID .and. value >= big .and. state == big)
    calls = calls + 1; error = MPI_SUCCESS
  end subroutine

  subroutine attributes()
    HANDLE(MPI_Comm) :: twin
    integer :: keys(3), i
    integer(wide) :: values(3)
    logical :: flags(3)
    call MPI_Comm_get_attr(MPI_COMM_WORLD, MPI_TAG_UB, values(1), flags(1), e)
    CHECK(flags(1) .and. values(1) >= 32767 .and. values(1) <= huge(0))

    call MPI_Comm_create_keyval(copy_plus_state, count_deletion, keys(1), big, e)
    call MPI_Comm_create_keyval(MPI_COMM_DUP_FN, MPI_COMM_NULL_DELETE_FN, keys(2), big, e)
    call MPI_Comm_create_keyval(MPI_COMM_NULL_COPY_FN, MPI_COMM_NULL_DELETE_FN, keys(3), big, e)
    do i = 1, 3
      call MPI_Comm_set_attr(MPI_COMM_WORLD, keys(i), big + i, e)
    end do
    call MPI_Comm_dup(MPI_COMM_WORLD, twin, e)
    calls = 0
    do i = 1, 3
      call MPI_Comm_delete_attr(MPI_COMM_WORLD, keys(i), e)
      call MPI_Comm_get_attr(twin, keys(i), values(i), flags(i), e)
    end do
    CHECK(all(flags .eqv. [.true., .true., .false.]) .and. all(values(:2) == [2 * big + 1, big + 2]))
    call MPI_Comm_free(twin, e)
    CHECK(calls == 2)
  end subroutine

#ifndef F08
  ! MPI-1's addresses and attributes are default integers.
  subroutine narrow_integers()
    integer :: key, values(2), pair, extents(2)
    logical :: flag
    call MPI_Keyval_create(MPI_DUP_FN, MPI_NULL_DELETE_FN, key, 0, e)
    call MPI_Attr_put(MPI_COMM_WORLD, key, -3, e)
    call MPI_Comm_dup(MPI_COMM_WORLD, pair, e)
    values = 9
    call MPI_Attr_get(pair, key, values(1), flag, e)
    CHECK(flag .and. all(values == [-3, 9]))
    call MPI_Comm_free(pair, e)

    call MPI_Type_hindexed(2, [1, 1], [0, 12], MPI_INTEGER, pair, e)
    extents = 9
    call MPI_Type_extent(pair, extents(1), e)
    CHECK(all(extents == [16, 9]))
    call MPI_Type_free(pair, e)
  end subroutine
#endif

  subroutine add(in, inout, count, datatype)
    integer :: count
    HANDLE(MPI_Datatype) :: datatype
#ifdef F08
    type(c_ptr), value :: in, inout
    integer, pointer :: from(:), to(:)
    call c_f_pointer(in, from, [count])
    call c_f_pointer(inout, to, [count])
    to = to + from
#else
    integer :: in(count), inout(count)
    inout = inout + in
#endif
    CHECK(datatype == MPI_INTEGER)
  end subroutine

  subroutine count_error(comm, code)
    HANDLE(MPI_Comm) :: comm
    integer :: code
    CHECK(comm == MPI_COMM_WORLD .and. code /= MPI_SUCCESS)
    calls = calls + 1
  end subroutine

  subroutine query(state, status, error)
    integer(wide) :: state
    STATUS(status)
    integer :: error
    CHECK(state == big)
    FIELD(status, MPI_TAG) = 11
    call MPI_Status_set_cancelled(status, .false., error)
  end subroutine

  subroutine release(state, error)
    integer(wide) :: state
    integer :: error
    CHECK(state == big)
    calls = calls + 1; error = MPI_SUCCESS
  end subroutine

  subroutine cancel(state, complete, error)
    integer(wide) :: state
    logical :: complete
    integer :: error
    CHECK(state == big .and. .not. complete)
    calls = calls + 1; error = MPI_SUCCESS
  end subroutine

  subroutine callbacks()
    HANDLE(MPI_Op) :: op
    HANDLE(MPI_Errhandler) :: handler
    HANDLE(MPI_Request) :: request
    STATUS(status)
    integer :: total(4), code, class
    call MPI_Op_create(add, .true., op, e)
    total = 2
    call MPI_Allreduce(MPI_IN_PLACE, total, 4, MPI_INTEGER, op, MPI_COMM_WORLD, e)
    CHECK(all(total == 2 * ranks))
    call MPI_Op_free(op, e)

    calls = 0
    call MPI_Comm_create_errhandler(count_error, handler, e)
    call MPI_Comm_set_errhandler(MPI_COMM_WORLD, handler, e)
    call MPI_Send(total, 1, MPI_INTEGER, ranks, 0, MPI_COMM_WORLD, code)
    call MPI_Error_class(code, class, e)
    CHECK(calls == 1 .and. class == MPI_ERR_RANK)
    call MPI_Comm_set_errhandler(MPI_COMM_WORLD, MPI_ERRORS_ARE_FATAL, e)
    call MPI_Errhandler_free(handler, e)

    call MPI_Grequest_start(query, release, cancel, big, request, e)
    call MPI_Cancel(request, e)
    call MPI_Grequest_complete(request, e)
    call MPI_Wait(request, status, e)
    CHECK(calls == 3 .and. FIELD(status, MPI_TAG) == 11)
  end subroutine

  subroutine memory()
    integer, target :: space(1000)
    integer, pointer :: items(:)
    integer :: bytes
    type(c_ptr) :: address
    HANDLE(MPI_Win) :: win
    integer(wide) :: facts(3)
    logical :: flag
    space = 5
    call MPI_Buffer_attach(space, 4000, e)
#ifdef F08
    call MPI_Buffer_detach(address, bytes)
    CHECK(transfer(address, 0_wide) == transfer(c_loc(space), 0_wide))
#else
    space(:2) = 5
    call MPI_Buffer_detach(space, bytes, e)
    CHECK(all(space(:2) == 5))
#endif
    CHECK(bytes == 4000)
    call MPI_Alloc_mem(400_wide, MPI_INFO_NULL, address, e)
    call c_f_pointer(address, items, [100])
    items = 1
    call MPI_Win_create(items, 400_wide, 4, MPI_INFO_NULL, MPI_COMM_WORLD, win, e)
    call MPI_Win_get_attr(win, MPI_WIN_SIZE, facts(1), flag, e)
    call MPI_Win_get_attr(win, MPI_WIN_DISP_UNIT, facts(2), flag, e)
    call MPI_Win_get_attr(win, MPI_WIN_BASE, facts(3), flag, e)
    CHECK(all(facts == [400_wide, 4_wide, transfer(address, big)]))
    call MPI_Win_fence(0, win, e)
    call MPI_Put(rank, 1, MPI_INTEGER, right, 9_wide, 1, MPI_INTEGER, win, e)
    call MPI_Win_fence(0, win, e)
    CHECK(items(10) == left)
    call MPI_Win_free(win, e)
    call MPI_Free_mem(items, e)
    CHECK(e == MPI_SUCCESS .and. MPI_Wtick() > 0 .and. MPI_Wtick() < 1)
#ifndef MPIF
    call MPI_Sizeof(1d0, bytes, e)
    CHECK(bytes == 8)
#endif
  end subroutine
end module

program bindings
  use checks
  implicit none
  character(len=MPI_MAX_LIBRARY_VERSION_STRING) :: version
  integer :: provided, length
  call MPI_Init_thread(MPI_THREAD_FUNNELED, provided, e)
  call MPI_Comm_rank(MPI_COMM_WORLD, rank, e)
  call MPI_Comm_size(MPI_COMM_WORLD, ranks, e)
  CHECK(provided >= MPI_THREAD_FUNNELED)
  left = modulo(rank - 1, ranks); right = modulo(rank + 1, ranks)

  call statuses_and_indices()
  call sentinels()
  call logicals()
  call strings()
  call attributes()
#ifndef F08
  call narrow_integers()
#endif
  call callbacks()
  call memory()

  call MPI_Get_library_version(version, length, e)
  call MPI_Finalize(e)
  if (rank == 0) print '(a, i0, 2a)', 'passed on ', ranks, ' ranks of ', version(:4)
end program
