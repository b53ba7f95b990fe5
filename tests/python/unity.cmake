# Most of the time for a C++ file goes into Python's and nanobind's headers, so test_install.py has
# each target's files compiled as one.
cmake_language(DEFER CALL set_target_properties nanobind-static _native
               PROPERTIES UNITY_BUILD ON UNITY_BUILD_BATCH_SIZE 0)
