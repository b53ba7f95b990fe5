# An outside project that uses the installed files library.
cmake_minimum_required(VERSION 3.22)
project(files_app C)
find_package(lathe 1.0 REQUIRED)

add_executable(shared app.c)
add_executable(static app.c)
target_link_libraries(shared lathe::files)
target_link_libraries(static lathe::files_static)
