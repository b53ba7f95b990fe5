foreach(example first_kernel matmul graph_update energy pipeline tensor_parallel)
  add_executable(example_${example} ${example}.c)
  target_link_libraries(example_${example} PRIVATE lathe::static m)
  set_target_properties(example_${example} PROPERTIES OUTPUT_NAME ${example})
endforeach()

# The kernels' source goes into the program as a list of characters.
file(READ llama/kernels.cu kernels HEX)
string(REGEX REPLACE "(..)" "'\\\\x\\1'," kernels ${kernels})
file(CONFIGURE OUTPUT kernels.cu.inc CONTENT "${kernels}0\n")
set_property(DIRECTORY APPEND PROPERTY CMAKE_CONFIGURE_DEPENDS llama/kernels.cu)

add_executable(example_llama llama/main.c llama/checkpoint.c llama/decoder.c)
target_include_directories(example_llama PRIVATE ${CMAKE_CURRENT_BINARY_DIR})
target_link_libraries(example_llama PRIVATE tensorfile lathe::static m)
set_target_properties(example_llama PROPERTIES OUTPUT_NAME llama)
