lathe_add_tests(lathe_cli graphs_helpers)
add_dependencies(test_trace_command lathe)

# A tool that takes NVTX's calls through NVIDIA's own declarations.
find_path(LATHE_NVTX_INCLUDE nvtx3/nvToolsExt.h HINTS ENV CUDA_HOME /usr/local/cuda
          PATH_SUFFIXES include)
if(LATHE_NVTX_INCLUDE)
  add_library(nvtx_tool MODULE tool/nvtx_tool.c)
  target_include_directories(nvtx_tool SYSTEM PRIVATE ${LATHE_NVTX_INCLUDE})
  set_target_properties(nvtx_tool PROPERTIES LIBRARY_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR}/tests)
  add_dependencies(test_trace_ranges nvtx_tool)
endif()
