# Each tests/<area>/test_<name>.c is a cmocka program, and the CTest test <area>/<name>.
file(GLOB support CONFIGURE_DEPENDS support/*.c)
add_library(test_support STATIC ${support})
target_include_directories(test_support PUBLIC .)
target_link_libraries(test_support PUBLIC lathe_internal cmocka m)

include(long_tests.cmake)

file(GLOB areas CONFIGURE_DEPENDS RELATIVE ${CMAKE_CURRENT_SOURCE_DIR} */CMakeLists.txt)

# Tests with "thread" in their name also run under ThreadSanitizer.
add_custom_target(thread_tests)

# lathe_add_tests([LIBRARY...]) adds the calling folder's tests; its other C files serve them all.
function(lathe_add_tests)
  get_filename_component(area ${CMAKE_CURRENT_SOURCE_DIR} NAME)
  file(GLOB tests CONFIGURE_DEPENDS test_*.c)
  file(GLOB helpers CONFIGURE_DEPENDS *.c)
  list(REMOVE_ITEM helpers ${tests})
  if(helpers)
    add_library(${area}_helpers STATIC ${helpers})
    target_link_libraries(${area}_helpers PUBLIC ${ARGN} test_support)
    set(helpers ${area}_helpers)
  endif()
  foreach(source IN LISTS tests)
    string(REGEX REPLACE ".*/test_(.*)\\.c" "\\1" name ${source})
    add_executable(test_${area}_${name} ${source})
    target_link_libraries(test_${area}_${name} PRIVATE ${helpers} ${ARGN} test_support)
    set_target_properties(test_${area}_${name} PROPERTIES RUNTIME_OUTPUT_DIRECTORY
                                                          ${PROJECT_BINARY_DIR}/tests)
    add_test(NAME ${area}/${name} COMMAND test_${area}_${name})
    lathe_shorten_test(${area}/${name})
    if(name MATCHES thread)
      add_dependencies(thread_tests test_${area}_${name})
    endif()
  endforeach()
endfunction()

foreach(area IN LISTS areas)
  get_filename_component(area ${area} DIRECTORY)
  add_subdirectory(${area})
endforeach()
