# A sanitized program needs its runtime, which Python does not load.
if(CMAKE_C_FLAGS MATCHES "-fsanitize")
  return()
endif()

file(GLOB tests CONFIGURE_DEPENDS test_*.py)
foreach(source IN LISTS tests)
  string(REGEX REPLACE ".*/test_(.*)\\.py" "\\1" name ${source})
  add_test(NAME scripts/${name} COMMAND python3 -B ${source})
  set_tests_properties(scripts/${name} PROPERTIES ENVIRONMENT LATHE_BUILD=${PROJECT_BINARY_DIR})
  lathe_shorten_test(scripts/${name})
endforeach()
