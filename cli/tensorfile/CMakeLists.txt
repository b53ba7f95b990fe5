# It holds the files library's object, and its users link one of the Lathe libraries after it.
file(GLOB sources CONFIGURE_DEPENDS *.c)
add_library(tensorfile STATIC ${sources} ${PROJECT_BINARY_DIR}/files/lathe-files.o)
add_dependencies(tensorfile lathe_files_static)
target_include_directories(tensorfile PUBLIC . ${PROJECT_SOURCE_DIR}/include)
target_include_directories(tensorfile SYSTEM PUBLIC ${LATHE_JANSSON_INCLUDE_DIR})
target_link_libraries(tensorfile PUBLIC ${LATHE_JANSSON_LIBRARY} m)
