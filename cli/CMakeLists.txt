# Everything but main(), so that tests can call the parsers.
file(GLOB_RECURSE sources CONFIGURE_DEPENDS *.c)
file(GLOB apart CONFIGURE_DEPENDS main.c tensorfile/*.c)
list(REMOVE_ITEM sources ${apart})
add_library(lathe_cli STATIC ${sources})
target_include_directories(lathe_cli PUBLIC .)
target_link_libraries(lathe_cli PUBLIC tensorfile m)

# The benchmark's own kernels, as the bytes of a C string.
file(GLOB_RECURSE kernels CONFIGURE_DEPENDS bench/*.cl)
foreach(kernel IN LISTS kernels)
  get_filename_component(name ${kernel} NAME)
  file(READ ${kernel} bytes HEX)
  string(REGEX REPLACE "(..)" "0x\\1," bytes ${bytes})
  file(CONFIGURE OUTPUT ${name}.inc CONTENT "${bytes}0\n")
  set_property(DIRECTORY APPEND PROPERTY CMAKE_CONFIGURE_DEPENDS ${kernel})
endforeach()
target_include_directories(lathe_cli PRIVATE ${CMAKE_CURRENT_BINARY_DIR}
                                             ${PROJECT_SOURCE_DIR}/reference
                                             ${PROJECT_SOURCE_DIR}/declarations)
target_include_directories(lathe_cli SYSTEM PRIVATE ${LATHE_OPENCL_INCLUDE_DIR})

add_executable(lathe main.c)
target_link_libraries(lathe PRIVATE lathe_cli lathe_static)
set_target_properties(lathe PROPERTIES RUNTIME_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR})
target_link_options(lathe PRIVATE LINKER:--gc-sections)

if(NOT CMAKE_CROSSCOMPILING)
  add_custom_command(
    OUTPUT lathe.1 lathe.bash
    COMMAND lathe help --man > lathe.1
    COMMAND lathe help --bash-completion > lathe.bash
    DEPENDS lathe)
  add_custom_target(lathe_manual ALL DEPENDS lathe.1 lathe.bash)
endif()
