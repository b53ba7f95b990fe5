lathe_add_tests()

# Our declarations are compared with NVIDIA's wherever a toolkit has the latter.
find_path(LATHE_CUDA_INCLUDE cuda.h HINTS ENV CUDA_HOME /usr/local/cuda PATH_SUFFIXES include)
if(LATHE_CUDA_INCLUDE)
  set(ours ${PROJECT_SOURCE_DIR}/src/backends/cuda)
  add_custom_command(
    OUTPUT our_cuda.h
    COMMAND ${CMAKE_COMMAND} -DOURS=${ours} -P ${CMAKE_CURRENT_SOURCE_DIR}/our_cuda.cmake
    DEPENDS ${ours}/types.h ${ours}/functions.h our_cuda.cmake)
  target_sources(test_backends_declarations PRIVATE our_cuda.h)
  target_include_directories(test_backends_declarations SYSTEM PRIVATE ${LATHE_CUDA_INCLUDE}
                                                                       ${CMAKE_CURRENT_BINARY_DIR})
  target_compile_definitions(test_backends_declarations PRIVATE HAVE_CUDA_H)
endif()
