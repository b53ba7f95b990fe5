add_test(NAME layering/layers COMMAND python3 -B ${CMAKE_CURRENT_SOURCE_DIR}/test_layers.py)
set_tests_properties(
  layering/layers PROPERTIES ENVIRONMENT
  "NM=${CMAKE_NM};LATHE_OBJECTS=${PROJECT_BINARY_DIR}/src/CMakeFiles/lathe_internal.dir")
