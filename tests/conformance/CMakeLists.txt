# The harness that every operator's conformance suite links, as conformance_helpers.
lathe_add_tests()
