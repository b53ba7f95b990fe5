set(kernel_root ${PROJECT_SOURCE_DIR}/kernels)
file(GLOB_RECURSE kernels CONFIGURE_DEPENDS RELATIVE ${kernel_root} ${kernel_root}/*)
list(TRANSFORM kernels PREPEND ${kernel_root}/ OUTPUT_VARIABLE kernel_paths)
add_custom_command(
  OUTPUT embedded_files.c
  COMMAND ${CMAKE_COMMAND} -DROOT=${kernel_root} "-DFILES=${kernels}" -DOUTPUT=embedded_files.c
          -P ${PROJECT_SOURCE_DIR}/cmake/embed.cmake
  DEPENDS ${kernel_paths} ${PROJECT_SOURCE_DIR}/cmake/embed.cmake
  VERBATIM)

# The library with its internals visible, for the tests.
file(GLOB_RECURSE sources CONFIGURE_DEPENDS *.c)
add_library(lathe_internal STATIC ${sources} embedded_files.c)
target_include_directories(lathe_internal PUBLIC ${PROJECT_SOURCE_DIR}/include .)
set_target_properties(lathe_internal PROPERTIES POSITION_INDEPENDENT_CODE ON
                                                C_VISIBILITY_PRESET hidden)
target_link_libraries(lathe_internal PUBLIC ${CMAKE_DL_LIBS} pthread)

add_library(lathe_shared SHARED $<TARGET_OBJECTS:lathe_internal>)
target_include_directories(lathe_shared PUBLIC $<BUILD_INTERFACE:${PROJECT_SOURCE_DIR}/include>)
set_target_properties(lathe_shared PROPERTIES OUTPUT_NAME lathe LINKER_LANGUAGE C
                      VERSION ${PROJECT_VERSION} SOVERSION ${PROJECT_VERSION_MAJOR}
                      LIBRARY_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR})
