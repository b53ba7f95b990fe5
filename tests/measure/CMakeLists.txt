add_library(fake_nvml MODULE fake/nvml.c)
target_include_directories(fake_nvml PRIVATE ${PROJECT_SOURCE_DIR}/include ${PROJECT_SOURCE_DIR}/src)
target_compile_options(fake_nvml PRIVATE -Wno-missing-prototypes)
set_target_properties(fake_nvml PROPERTIES LIBRARY_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR}/tests)

lathe_add_tests(lathe_cli)
add_dependencies(measure_helpers fake_nvml)
add_dependencies(test_measure_energy_command lathe)
add_dependencies(test_measure_compare lathe)

find_path(LATHE_NVML_INCLUDE nvml.h HINTS ENV CUDA_HOME /usr/local/cuda PATH_SUFFIXES include)
if(LATHE_NVML_INCLUDE)
  target_include_directories(test_measure_declarations SYSTEM PRIVATE ${LATHE_NVML_INCLUDE})
endif()
