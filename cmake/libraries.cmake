# lathe_add_libraries(NAME INTERNAL SHARED STATIC) makes libNAME.so and libNAME.a, as the targets
# SHARED and STATIC, from the objects of the static library INTERNAL.
function(lathe_add_libraries name internal shared static)
  target_compile_options(${internal} PRIVATE -ffunction-sections -fno-semantic-interposition
                                             -fno-lto)
  set_target_properties(${internal} PROPERTIES POSITION_INDEPENDENT_CODE ON
                                               C_VISIBILITY_PRESET hidden)

  add_library(${shared} SHARED $<TARGET_OBJECTS:${internal}>)
  target_link_options(${shared} PRIVATE LINKER:--as-needed,--gc-sections,-Bsymbolic-functions)
  set_target_properties(${shared} PROPERTIES VERSION ${PROJECT_VERSION}
                                             SOVERSION ${PROJECT_VERSION_MAJOR})

  # One object in which only the public names are global, so that no other can clash with a user's.
  add_custom_command(
    OUTPUT ${name}.o
    COMMAND ${CMAKE_LINKER} -r -o ${name}.o --whole-archive $<TARGET_FILE:${internal}>
    COMMAND ${CMAKE_OBJCOPY} --wildcard --keep-global-symbol=lathe_* --localize-hidden ${name}.o
    DEPENDS ${internal}
    VERBATIM)
  add_library(${static} STATIC ${name}.o)

  foreach(library ${shared} ${static})
    target_include_directories(${library} PUBLIC $<BUILD_INTERFACE:${PROJECT_SOURCE_DIR}/include>)
    set_target_properties(${library} PROPERTIES OUTPUT_NAME ${name} LINKER_LANGUAGE C
                          LIBRARY_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR}
                          ARCHIVE_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR})
  endforeach()
endfunction()
