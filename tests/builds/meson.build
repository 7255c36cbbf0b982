project('which', 'c', 'cpp', 'fortran')

foreach language, source : {'c': 'which.c', 'cpp': 'which.cpp', 'fortran': 'which.f90'}
  executable(language, source, dependencies: dependency('mpi', language: language))
endforeach
