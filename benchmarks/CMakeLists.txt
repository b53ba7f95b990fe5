# Figures about Lathe itself. Built with the tests, and never installed.
if(NOT LATHE_BUILD_TESTS)
  return()
endif()

foreach(name overhead copies devices profiling energy_accuracy packing rows)
  add_executable(${name} ${name}.c)
  target_link_libraries(${name} PRIVATE lathe_static ${CMAKE_DL_LIBS} m)
endforeach()
target_sources(overhead PRIVATE bare_cuda.c)

add_executable(models models.c random_model.c)
target_link_libraries(models PRIVATE llama_generator)
