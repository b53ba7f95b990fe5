# The library's own calls to these reach fake/heap.c and fake/machine.c first.
set(wrapped malloc calloc realloc aligned_alloc strdup strndup free dlopen dlsym dlerror
            clock_seconds)
list(TRANSFORM wrapped PREPEND "LINKER:--wrap=")

file(GLOB fakes CONFIGURE_DEPENDS fake/*.c)
add_library(fake_drivers OBJECT ${fakes})
target_compile_options(fake_drivers PRIVATE -Wno-unused-parameter)
target_link_libraries(fake_drivers PUBLIC test_support)
target_link_options(fake_drivers INTERFACE ${wrapped})

lathe_add_tests(fake_drivers)
add_dependencies(test_reliability_faults fake_nvml)
target_link_libraries(test_reliability_fallback PRIVATE lathe_cli)
