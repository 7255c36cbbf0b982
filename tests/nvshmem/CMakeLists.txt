# Builds a test as a program written for NVSHMEM would be, through its CMake targets.
cmake_minimum_required(VERSION 3.19)
project(mistakes CUDA CXX)
find_package(NVSHMEM 3.0 REQUIRED)
add_executable(mistakes mistakes.cu)
set_target_properties(mistakes PROPERTIES CUDA_SEPARABLE_COMPILATION ON)
target_compile_options(mistakes PRIVATE --extended-lambda)
target_link_libraries(mistakes nvshmem::nvshmem_host nvshmem::nvshmem_device)
