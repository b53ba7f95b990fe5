# A sanitized library needs its runtime, which Python does not load.
if(CMAKE_C_FLAGS MATCHES "-fsanitize")
  return()
endif()

if(NOT LATHE_PYTHON)
  add_test(NAME python/package
           COMMAND sh -c "echo 'skipped: the Python package was not built'; exit 77")
  set_tests_properties(python/package PROPERTIES SKIP_RETURN_CODE 77)
  return()
endif()

# Each test_<name>.py is the CTest test python/<name>, and so is the folder of frameworks' tests.
file(GLOB tests CONFIGURE_DEPENDS test_*.py)
foreach(path IN LISTS tests ITEMS frameworks)
  string(REGEX REPLACE ".*/test_(.*)\\.py" "\\1" name ${path})
  add_test(NAME python/${name} COMMAND ${LATHE_PYTHON} -m pytest --cases ${path}
           WORKING_DIRECTORY ${CMAKE_CURRENT_SOURCE_DIR})
  set_tests_properties(python/${name} PROPERTIES ENVIRONMENT
    "PYTHONPATH=${PROJECT_BINARY_DIR}/python;PYTHONPYCACHEPREFIX=${PROJECT_BINARY_DIR}/pycache")
  lathe_shorten_test(python/${name})
endforeach()
