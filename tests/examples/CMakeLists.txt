lathe_add_tests(tensorfile lathe_internal)
add_dependencies(test_examples_llama example_llama)
add_dependencies(test_examples_pages example_first_kernel example_matmul example_graph_update
                 example_energy lathe_shared)

# The test finds the script beside the other examples.
configure_file(${PROJECT_SOURCE_DIR}/examples/pytorch_interop.py ${PROJECT_BINARY_DIR}/examples
               COPYONLY)
