cmake_minimum_required(VERSION 3.10)
project(modern C Fortran)

find_package(MPI REQUIRED)
foreach(part F77_HEADER F90_MODULE F08_MODULE)
  if(NOT MPI_Fortran_HAVE_${part})
    message(FATAL_ERROR "FindMPI did not find the ${part}")
  endif()
endforeach()

add_executable(modern modern.f90)
target_link_libraries(modern MPI::MPI_Fortran)
