/* A process lists its devices only once, so each pretend machine needs a process of its own. */
#pragma once

#include "support/harness.h"

/* Runs `body` in a forked child that has its own cache folder, and fails the test unless the child
 * ends well. It may use cmocka's assertions. Returns what `body` did, from 0 to 63. */
int run_in_child(int (*body)(const void *argument), const void *argument);

typedef struct child_test {
    void (*body)(void);
} child_test;

void run_child_test(void **state);

/* An entry for a list of cmocka tests. */
#define CHILD_TEST(function)                                                                       \
    {                                                                                              \
        .name = #function, .test_func = run_child_test, .initial_state = &(child_test) {           \
            function                                                                               \
        }                                                                                          \
    }
