lathe_add_tests()

include(CheckLanguage)
check_language(CXX)
if(CMAKE_CXX_COMPILER)
  enable_language(CXX)
  add_executable(test_backends_prototypes test_prototypes.cpp)
  target_link_libraries(test_backends_prototypes PRIVATE test_support)
  set_target_properties(test_backends_prototypes PROPERTIES CXX_STANDARD 20
                        RUNTIME_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR}/tests)
  add_test(NAME backends/prototypes COMMAND test_backends_prototypes)
else()
  add_test(NAME backends/prototypes COMMAND ${CMAKE_COMMAND} -E echo "skipped: no C++ compiler")
  set_tests_properties(backends/prototypes PROPERTIES SKIP_REGULAR_EXPRESSION "skipped")
endif()

# Our declarations are compared with NVIDIA's wherever a toolkit has the latter.
find_path(LATHE_CUDA_INCLUDE cuda.h HINTS ENV CUDA_HOME /usr/local/cuda PATH_SUFFIXES include)
if(NOT LATHE_CUDA_INCLUDE)
  return()
endif()
set(src ${PROJECT_SOURCE_DIR}/src)
set(types ${PROJECT_SOURCE_DIR}/declarations/cuda_types.h)
file(GLOB_RECURSE tables CONFIGURE_DEPENDS ${src}/nvrtc.c ${src}/jitlink.c)
list(APPEND tables ${src}/measure/nvml_api.h ${src}/comm/nccl_api.h
                   ${PROJECT_SOURCE_DIR}/declarations/cublaslt_api.h)
add_custom_command(
  OUTPUT our_cuda.h our_tables.h
  COMMAND ${CMAKE_COMMAND} -DTYPES=${types} -DOURS=${src}/backends/cuda
          -DTHEIRS=${LATHE_CUDA_INCLUDE}
          "-DSOURCES=${tables}" -P ${CMAKE_CURRENT_SOURCE_DIR}/declarations.cmake
  DEPENDS ${types} ${src}/backends/cuda/functions.h ${tables} declarations.cmake
  VERBATIM)
add_custom_target(our_declarations DEPENDS our_cuda.h our_tables.h)
foreach(test test_backends_declarations test_backends_prototypes)
  if(TARGET ${test})
    add_dependencies(${test} our_declarations)
    target_include_directories(${test} SYSTEM PRIVATE ${LATHE_CUDA_INCLUDE}
                                                      ${CMAKE_CURRENT_BINARY_DIR})
    target_compile_definitions(${test} PRIVATE HAVE_CUDA_H)
  endif()
endforeach()
