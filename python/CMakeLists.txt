# The Python package. pip installs all of Lathe into the package's folder. Any other build puts the
# package in BUILD/python, where it uses the libraries in BUILD.
enable_language(CXX)
set(CMAKE_CXX_STANDARD 17)
set(CMAKE_CXX_EXTENSIONS OFF)
if(LATHE_PYTHON)
  set(Python_EXECUTABLE ${LATHE_PYTHON})
  # These may be another interpreter's.
  unset(_Python_INCLUDE_DIR CACHE)
  unset(nanobind_DIR CACHE)
endif()
find_package(Python 3.10 REQUIRED COMPONENTS Interpreter Development.Module)
execute_process(COMMAND ${Python_EXECUTABLE} -m nanobind --cmake_dir OUTPUT_VARIABLE nanobind_ROOT
                OUTPUT_STRIP_TRAILING_WHITESPACE)
find_package(nanobind CONFIG REQUIRED)

file(GLOB headers CONFIGURE_DEPENDS ${PROJECT_SOURCE_DIR}/include/lathe/*.h)
add_custom_command(
  OUTPUT table.c _capi.pyi
  COMMAND Python::Interpreter ${CMAKE_CURRENT_SOURCE_DIR}/generate.py
          ${PROJECT_SOURCE_DIR}/include table.c _capi.pyi
  DEPENDS generate.py ${headers}
  VERBATIM)

file(GLOB sources CONFIGURE_DEPENDS native/*.cpp)
nanobind_add_module(_native NB_STATIC NB_SUPPRESS_WARNINGS ${sources} table.c)
target_compile_options(nanobind-static PRIVATE -w)
target_include_directories(_native PRIVATE native)
target_link_libraries(_native PRIVATE lathe_shared lathe_files)
set_target_properties(_native PROPERTIES C_VISIBILITY_PRESET hidden BUILD_WITH_INSTALL_RPATH ON)

if(NOT SKBUILD)
  set_target_properties(_native PROPERTIES LIBRARY_OUTPUT_DIRECTORY lathe
                                           INSTALL_RPATH $ORIGIN/../..)
  add_custom_target(python_package ALL
    COMMAND ${CMAKE_COMMAND} -E copy_directory ${CMAKE_CURRENT_SOURCE_DIR}/lathe lathe
    COMMAND ${CMAKE_COMMAND} -E copy _capi.pyi lathe
    DEPENDS _native)
  return()
endif()

set_target_properties(_native PROPERTIES INSTALL_RPATH $ORIGIN/lib)
set_target_properties(lathe PROPERTIES INSTALL_RPATH $ORIGIN/../lib)
install(TARGETS _native DESTINATION .)
install(FILES ${CMAKE_CURRENT_BINARY_DIR}/_capi.pyi DESTINATION .)

# A wheel has no symbolic links, so each name of a library is a copy. This leaves two.
set_target_properties(lathe_shared lathe_files PROPERTIES VERSION ${PROJECT_VERSION_MAJOR})

# The wheel needs nothing but the C and C++ libraries where it is installed.
file(REAL_PATH ${LATHE_JANSSON_LIBRARY} jansson)
string(REGEX MATCH "libjansson\\.so\\.[0-9]+" soname ${jansson})
if(soname)
  install(FILES ${jansson} RENAME ${soname} TYPE LIB)
endif()
