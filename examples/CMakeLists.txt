foreach(example first_kernel matmul graph_update energy pipeline tensor_parallel)
  add_executable(example_${example} ${example}.c)
  target_link_libraries(example_${example} PRIVATE lathe::static m)
  set_target_properties(example_${example} PROPERTIES OUTPUT_NAME ${example})
endforeach()

# benchmarks/models.c times the same code.
add_library(llama_generator STATIC llama/model.c llama/pass.c llama/generator.c)
target_include_directories(llama_generator PUBLIC llama)
target_link_libraries(llama_generator PUBLIC tensorfile lathe::static m)

add_executable(example_llama llama/main.c)
target_link_libraries(example_llama PRIVATE llama_generator)
set_target_properties(example_llama PROPERTIES OUTPUT_NAME llama)
