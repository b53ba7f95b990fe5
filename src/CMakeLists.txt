set(kernel_root ${PROJECT_SOURCE_DIR}/kernels)
file(GLOB_RECURSE kernels CONFIGURE_DEPENDS RELATIVE ${kernel_root} ${kernel_root}/*)
list(TRANSFORM kernels PREPEND ${kernel_root}/ OUTPUT_VARIABLE kernel_paths)
add_custom_command(
  OUTPUT embedded_files.c
  COMMAND ${CMAKE_COMMAND} -DROOT=${kernel_root} "-DFILES=${kernels}" -DOUTPUT=embedded_files.c
          -P ${PROJECT_SOURCE_DIR}/cmake/embed.cmake
  DEPENDS ${kernel_paths} ${PROJECT_SOURCE_DIR}/cmake/embed.cmake
  VERBATIM)

# Both are part of the C library since glibc 2.34.
set(system_libraries ${CMAKE_DL_LIBS} pthread)

# The library with its internals visible, for the tests. The other two are made of its objects.
file(GLOB_RECURSE sources CONFIGURE_DEPENDS *.c)
add_library(lathe_internal STATIC ${sources} embedded_files.c)
target_include_directories(lathe_internal PUBLIC ${PROJECT_SOURCE_DIR}/include .
                                                 ${kernel_root}/portable
                                                 ${PROJECT_SOURCE_DIR}/reference
                                                 ${PROJECT_SOURCE_DIR}/declarations)
target_include_directories(lathe_internal SYSTEM PUBLIC ${LATHE_OPENCL_INCLUDE_DIR}
                                                        ${LATHE_XXHASH_INCLUDE_DIR})
target_link_libraries(lathe_internal PUBLIC ${system_libraries})

lathe_add_libraries(lathe lathe_internal lathe_shared lathe_static)
add_library(lathe::lathe ALIAS lathe_shared)
add_library(lathe::static ALIAS lathe_static)
set_target_properties(lathe_shared PROPERTIES EXPORT_NAME lathe)
set_target_properties(lathe_static PROPERTIES EXPORT_NAME static)
target_link_libraries(lathe_shared PRIVATE ${system_libraries})
target_link_libraries(lathe_static PRIVATE ${system_libraries})
# Never unloaded: drivers keep pointers to its callbacks.
target_link_options(lathe_shared PRIVATE LINKER:-z,nodelete)
