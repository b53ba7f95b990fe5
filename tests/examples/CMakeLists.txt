lathe_add_tests(tensorfile lathe_internal)
add_dependencies(test_examples_llama example_llama)
add_dependencies(test_examples_pages example_first_kernel example_matmul example_graph_update
                 example_energy)
