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
                                                 ${PROJECT_SOURCE_DIR}/declarations)
target_include_directories(lathe_internal SYSTEM PUBLIC ${LATHE_OPENCL_INCLUDE_DIR}
                                                        ${LATHE_XXHASH_INCLUDE_DIR})
target_compile_options(lathe_internal PRIVATE -ffunction-sections -fno-semantic-interposition
                                              -fno-lto)
set_target_properties(lathe_internal PROPERTIES POSITION_INDEPENDENT_CODE ON
                                                C_VISIBILITY_PRESET hidden)
target_link_libraries(lathe_internal PUBLIC ${system_libraries})

# Never unloaded: drivers keep pointers to its callbacks.
add_library(lathe_shared SHARED $<TARGET_OBJECTS:lathe_internal>)
add_library(lathe::lathe ALIAS lathe_shared)
target_link_options(lathe_shared PRIVATE
                    LINKER:--as-needed,--gc-sections,-Bsymbolic-functions,-z,nodelete)
set_target_properties(lathe_shared PROPERTIES EXPORT_NAME lathe VERSION ${PROJECT_VERSION}
                                              SOVERSION ${PROJECT_VERSION_MAJOR})

# One object in which only the public names are global, so that no other can clash with a user's.
add_custom_command(
  OUTPUT lathe.o
  COMMAND ${CMAKE_LINKER} -r -o lathe.o --whole-archive $<TARGET_FILE:lathe_internal>
  COMMAND ${CMAKE_OBJCOPY} --wildcard --keep-global-symbol=lathe_* --localize-hidden lathe.o
  DEPENDS lathe_internal
  VERBATIM)
add_library(lathe_static STATIC lathe.o)
add_library(lathe::static ALIAS lathe_static)
set_target_properties(lathe_static PROPERTIES EXPORT_NAME static)

foreach(library lathe_shared lathe_static)
  target_include_directories(${library} PUBLIC $<BUILD_INTERFACE:${PROJECT_SOURCE_DIR}/include>)
  target_link_libraries(${library} PRIVATE ${system_libraries})
  set_target_properties(${library} PROPERTIES OUTPUT_NAME lathe LINKER_LANGUAGE C
                        LIBRARY_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR}
                        ARCHIVE_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR})
endforeach()
