# find_package(NVSHMEM) for Weft. The device code is all in the headers, so both targets are the same.
include(CMakeFindDependencyMacro)
find_dependency(CUDAToolkit)

get_filename_component(_weft_prefix "${CMAKE_CURRENT_LIST_DIR}/../../.." ABSOLUTE)
set(NVSHMEM_INCLUDE_DIR "${_weft_prefix}/include")
set(NVSHMEM_LIB_DIR "${_weft_prefix}/lib")
set(NVSHMEM_BIN_DIR "${_weft_prefix}/bin")
unset(_weft_prefix)

foreach(_weft_target nvshmem::nvshmem_host nvshmem::nvshmem_device nvshmem::nvshmem)
  if(NOT TARGET ${_weft_target})
    add_library(${_weft_target} SHARED IMPORTED)
    set_target_properties(${_weft_target} PROPERTIES
      IMPORTED_LOCATION "${NVSHMEM_LIB_DIR}/libweft.so"
      IMPORTED_SONAME libweft.so
      INTERFACE_INCLUDE_DIRECTORIES "${NVSHMEM_INCLUDE_DIR};${CUDAToolkit_INCLUDE_DIRS}"
      INTERFACE_LINK_LIBRARIES "$<LINK_ONLY:CUDA::cudart_static>")
  endif()
endforeach()
unset(_weft_target)
