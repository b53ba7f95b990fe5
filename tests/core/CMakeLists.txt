lathe_add_tests()
set_tests_properties(core/out_of_memory PROPERTIES RUN_SERIAL ON)
