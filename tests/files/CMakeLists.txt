lathe_add_tests(tensorfile)
