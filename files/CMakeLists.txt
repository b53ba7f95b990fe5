file(GLOB_RECURSE sources CONFIGURE_DEPENDS *.c)
add_library(lathe_files_internal STATIC ${sources})
target_include_directories(lathe_files_internal PRIVATE . ${PROJECT_SOURCE_DIR}/include)
target_include_directories(lathe_files_internal SYSTEM PRIVATE ${LATHE_JANSSON_INCLUDE_DIR})

lathe_add_libraries(lathe-files lathe_files_internal lathe_files lathe_files_static)
add_library(lathe::files ALIAS lathe_files)
add_library(lathe::files_static ALIAS lathe_files_static)
set_target_properties(lathe_files_static PROPERTIES EXPORT_NAME files_static)
# liblathe is beside it, both installed and in a build folder that has been moved.
set_target_properties(lathe_files PROPERTIES EXPORT_NAME files INSTALL_RPATH $ORIGIN
                                             BUILD_WITH_INSTALL_RPATH ON)

set(system_libraries $<BUILD_INTERFACE:${LATHE_JANSSON_LIBRARY}> $<INSTALL_INTERFACE:jansson> m
                     pthread)
target_link_libraries(lathe_files PUBLIC lathe_shared PRIVATE ${system_libraries})
target_link_libraries(lathe_files_static PUBLIC lathe_static PRIVATE ${system_libraries})
