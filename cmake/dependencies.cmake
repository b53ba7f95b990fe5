# Everything comes from the system's packages. The library needs only two headers.
function(lathe_require variable what package)
  if(NOT ${variable})
    message(FATAL_ERROR "Lathe needs ${what} (Debian and Ubuntu: ${package}). "
                        "On those systems, `make setup` installs everything that is missing.")
  endif()
endfunction()

find_path(LATHE_OPENCL_INCLUDE_DIR CL/cl.h)
lathe_require(LATHE_OPENCL_INCLUDE_DIR "the OpenCL headers" opencl-c-headers)
find_path(LATHE_XXHASH_INCLUDE_DIR xxhash.h)
lathe_require(LATHE_XXHASH_INCLUDE_DIR "xxHash's header" libxxhash-dev)

if(LATHE_BUILD_FILES)
  find_path(LATHE_JANSSON_INCLUDE_DIR jansson.h)
  find_library(LATHE_JANSSON_LIBRARY jansson)
  lathe_require(LATHE_JANSSON_INCLUDE_DIR "Jansson for the files library" libjansson-dev)
  lathe_require(LATHE_JANSSON_LIBRARY "Jansson for the files library" libjansson-dev)
endif()

if(LATHE_BUILD_TESTS)
  find_path(LATHE_CMOCKA_INCLUDE_DIR cmocka.h)
  lathe_require(LATHE_CMOCKA_INCLUDE_DIR "cmocka for the tests" libcmocka-dev)
endif()
