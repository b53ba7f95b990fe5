# The tests that take longest with empty caches, longest first. They start first, so that no core
# idles at the end.
set(long_tests
    matmul/targets python/install examples/llama bench/commands python/operators
    weights/conformance bench/weights package/fetch_content matmul/modes experts/conformance
    matmul/first_runs matmul/decode scripts/portable reliability/faults measure/regions)

# PoCL compiles each kernel for any block size, and again for the size that it is launched with.
# These tests have many kernels, and run the first form only. Each operator keeps a test that runs
# the second, as users do.
set(unspecialised_tests attention/ragged matmul/batch matmul/modes matmul/norm weights/conformance)

# These are about the code around kernels that the conformance suites check, so PoCL does not
# optimise them either. That halves its work.
set(unoptimised_tests
    attention/plans bench/commands bench/weights cli/matmul cli/quantised examples/llama
    experts/plans matmul/plans matmul/tuner python/chat python/manual python/operators)

# Call it in the folder that added the test, after its other properties are set.
function(lathe_shorten_test test)
  list(FIND long_tests ${test} place)
  if(place GREATER_EQUAL 0)
    math(EXPR cost "100 - ${place}")
    set_tests_properties(${test} PROPERTIES COST ${cost})
  endif()
  if(test IN_LIST unspecialised_tests OR test IN_LIST unoptimised_tests)
    set_property(TEST ${test} APPEND PROPERTY ENVIRONMENT POCL_WORK_GROUP_SPECIALIZATION=0)
  endif()
  # PoCL leaks its copy of the options when it is given more, which a sanitizer would report.
  if(test IN_LIST unoptimised_tests AND NOT CMAKE_C_FLAGS MATCHES "-fsanitize")
    set_property(TEST ${test} APPEND PROPERTY ENVIRONMENT POCL_EXTRA_BUILD_FLAGS=-cl-opt-disable)
  endif()
endfunction()
