C     Fixed source form, and objects that pass between Fortran and C.
      program mixed
      implicit none
      include 'mpif.h'
      integer(kind=MPI_ADDRESS_KIND) value
      integer e, key, rank, ranks, length, status(MPI_STATUS_SIZE)
      character*3 short
      character*8 room
      logical flag, agrees
      external agrees
      call MPI_INIT(e)
      call MPI_COMM_RANK(MPI_COMM_WORLD, rank, e)
      call MPI_COMM_SIZE(MPI_COMM_WORLD, ranks, e)
      value = 0
      call MPI_COMM_CREATE_KEYVAL(MPI_COMM_DUP_FN,
     &     MPI_COMM_NULL_DELETE_FN, key, value, e)
      value = 42
      call MPI_COMM_SET_ATTR(MPI_COMM_WORLD, key, value, e)
      call MPI_SENDRECV_REPLACE(value, 1, MPI_AINT, 0, 5, 0, 5,
     &     MPI_COMM_SELF, status, e)
      if (.not. agrees(MPI_COMM_WORLD, key, status, MPI_STATUS_IGNORE))
     &     stop 1
      call MPI_COMM_GET_ATTR(MPI_COMM_WORLD, key, value, flag, e)
      if (.not. flag .or. value .ne. 4096) stop 2

C     A string that is too short is filled, never overrun.
      call MPI_COMM_GET_NAME(MPI_COMM_WORLD, short, length, e)
      if (short .ne. 'MPI' .or. length .ne. 3) stop 3

C     Fortran's lengths leave out C's final zero.
      call MPI_INFO_CREATE(key, e)
      call MPI_INFO_SET(key, 'key', 'value', e)
      length = 4
      call MPI_INFO_GET_STRING(key, 'key', length, room, flag, e)
      if (room .ne. 'valu' .or. length .ne. 5) stop 4
      call MPI_FINALIZE(e)
      if (rank .eq. 0)
     &     print '(a, i0, a)', 'passed on ', ranks, ' ranks of Weft'
      end
