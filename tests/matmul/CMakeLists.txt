lathe_add_tests(conformance_helpers)

# Our declarations are compared with NVIDIA's wherever a toolkit has the latter.
find_path(LATHE_CUBLASLT_INCLUDE cublasLt.h HINTS ENV CUDA_HOME /usr/local/cuda PATH_SUFFIXES include)
if(LATHE_CUBLASLT_INCLUDE)
  target_include_directories(test_matmul_declarations SYSTEM PRIVATE ${LATHE_CUBLASLT_INCLUDE})
  target_compile_definitions(test_matmul_declarations PRIVATE HAVE_CUBLASLT_H)
endif()
