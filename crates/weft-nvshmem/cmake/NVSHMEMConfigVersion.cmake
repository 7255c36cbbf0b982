# The release of NVSHMEM whose interface Weft follows, as in constants.h.
set(PACKAGE_VERSION 3.4.0)
if(NOT PACKAGE_FIND_VERSION VERSION_GREATER PACKAGE_VERSION)
  set(PACKAGE_VERSION_COMPATIBLE TRUE)
endif()
