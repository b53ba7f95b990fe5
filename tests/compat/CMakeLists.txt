lathe_add_tests(lathe_cli)
target_link_libraries(test_compat_settings PRIVATE reliability_helpers fake_drivers)

file(COPY 1.0.0/ DESTINATION ${PROJECT_BINARY_DIR}/tests/release-1.0.0)

# A program with the old headers, and today's shared library.
file(ARCHIVE_EXTRACT INPUT ${CMAKE_CURRENT_SOURCE_DIR}/1.0.0/headers.tar.gz
     DESTINATION ${CMAKE_CURRENT_BINARY_DIR}/include)
add_executable(compat_program program/program.c)
target_include_directories(compat_program BEFORE PRIVATE ${CMAKE_CURRENT_BINARY_DIR}/include)
target_link_libraries(compat_program PRIVATE lathe_shared)
set_target_properties(compat_program PROPERTIES RUNTIME_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR}/tests
                                                BUILD_RPATH_USE_ORIGIN ON)
add_dependencies(test_compat_interface compat_program)
