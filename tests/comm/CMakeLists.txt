lathe_add_tests(core_helpers)
add_dependencies(test_comm_collectives example_tensor_parallel)

# The backends' tests have looked for a toolkit, and compare the prototypes.
if(LATHE_CUDA_INCLUDE AND EXISTS ${LATHE_CUDA_INCLUDE}/nccl.h)
  target_include_directories(test_comm_library SYSTEM PRIVATE ${LATHE_CUDA_INCLUDE})
  target_compile_definitions(test_comm_library PRIVATE HAVE_NCCL_H)
endif()
