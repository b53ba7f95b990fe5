lathe_add_tests()
