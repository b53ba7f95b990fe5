cmake_minimum_required(VERSION 3.22)

file(STRINGS include/lathe/status.h version REGEX "^#define LATHE_VERSION_")
list(TRANSFORM version REPLACE ".* " "")
list(JOIN version . version)
set_property(DIRECTORY APPEND PROPERTY CMAKE_CONFIGURE_DEPENDS include/lathe/status.h)
project(lathe VERSION ${version} DESCRIPTION "A GPU compute runtime for CUDA and OpenCL" LANGUAGES C)

# Inside another project only liblathe is built, and nothing set here reaches that project.
option(LATHE_BUILD_CLI "Build the lathe command and the examples" ${PROJECT_IS_TOP_LEVEL})
option(LATHE_BUILD_FILES "Build the library that opens checkpoints" ${LATHE_BUILD_CLI})
option(LATHE_BUILD_TESTS "Build the tests" OFF)
option(LATHE_INSTALL "Install Lathe" ${PROJECT_IS_TOP_LEVEL})
option(LATHE_WERROR "Treat warnings as errors" OFF)
set(LATHE_PYTHON "" CACHE FILEPATH "Build the Python package for this interpreter, which has nanobind")

if(PROJECT_IS_TOP_LEVEL)
  if(NOT CMAKE_BUILD_TYPE)
    set(CMAKE_BUILD_TYPE Release CACHE STRING "" FORCE)
  endif()
  set(CMAKE_EXPORT_COMPILE_COMMANDS ON)
endif()
set(CMAKE_C_STANDARD 11)
add_compile_definitions(_GNU_SOURCE)
add_compile_options(
  -Wall -Wextra -Wconversion -Wformat=2 -Wundef -Wvla -Wwrite-strings
  $<IF:$<C_COMPILER_ID:GNU>,-Wshadow=local,-Wshadow> # a variable may be named after its type
  "$<$<COMPILE_LANGUAGE:C>:-Wstrict-prototypes;-Wmissing-prototypes>"
  $<$<BOOL:${LATHE_WERROR}>:-Werror>)

if(LATHE_BUILD_CLI OR LATHE_BUILD_TESTS OR LATHE_PYTHON)
  set(LATHE_BUILD_FILES ON)
endif()

include(cmake/dependencies.cmake)
include(cmake/libraries.cmake)
add_subdirectory(src)
if(LATHE_BUILD_FILES)
  add_subdirectory(files)
endif()
if(LATHE_BUILD_CLI OR LATHE_BUILD_TESTS)
  add_subdirectory(cli/tensorfile)
  add_subdirectory(cli)
  if(NOT SKBUILD) # pip has no use for them
    add_subdirectory(examples)
    add_subdirectory(benchmarks)
  endif()
endif()
if(SKBUILD OR LATHE_PYTHON)
  add_subdirectory(python)
endif()
if(LATHE_INSTALL)
  include(cmake/install.cmake)
endif()
if(LATHE_BUILD_TESTS)
  enable_testing()
  add_subdirectory(tests)
endif()
