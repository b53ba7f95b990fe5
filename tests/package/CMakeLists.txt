# A sanitized library needs its runtime, which an outside program does not link.
if(NOT LATHE_INSTALL OR CMAKE_C_FLAGS MATCHES "-fsanitize")
  return()
endif()

file(STRINGS check.sh cases REGEX "^case_[a-z_]+\\(\\)")
list(TRANSFORM cases REPLACE "^case_([a-z_]+).*" "\\1")
set_property(DIRECTORY APPEND PROPERTY CMAKE_CONFIGURE_DEPENDS check.sh)
foreach(case IN LISTS cases)
  add_test(NAME package/${case} COMMAND bash ${CMAKE_CURRENT_SOURCE_DIR}/check.sh ${case}
                                        ${PROJECT_BINARY_DIR} ${PROJECT_VERSION})
  set_tests_properties(package/${case} PROPERTIES SKIP_RETURN_CODE 77)
  lathe_shorten_test(package/${case})
endforeach()
