lathe_add_tests(lathe_cli)
