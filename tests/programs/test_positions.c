/* Logs in the form of NVIDIA's OpenCL compiler, which counts the lines of the submitted text. */
#include "backends/opencl/compile.h"
#include "helpers.h"

#include <string.h>

static text submit(const char *name, bool indirect_headers) {
    static const lathe_header headers[] = {
        {"outer.h", "#pragma once\n#include \"inner.h\"\nin_outer\n"}, {"inner.h", "\nin_inner"}};
    text source = {0}, submitted = {0};
    text_add(&source, "first\n#include \"outer.h\"\n#if 0\n#include \"outer.h\"\n#endif\nsixth\n"
                      "#line 70 \"made.y\"\n\nrenamed\n#line 90\nrenumbered");
    const compile_request request = {.name = name,
                                     .source = &source,
                                     .defines = (const char *const[]){"A=in_define", NULL},
                                     .headers = headers,
                                     .header_count = 2,
                                     .indirect_headers = indirect_headers};
    assert_ok(opencl_prepare_source(&request, &submitted));
    text_free(&source);
    return submitted;
}

static size_t line_of(const text *submitted, const char *word) {
    const char *end = strstr(submitted->data, word);
    assert_non_null(end);
    size_t line = 1;
    for (const char *at = submitted->data; at < end; at++)
        line += *at == '\n';
    return line;
}

static void check_log(const text *submitted, const char *given, const char *wanted) {
    text log = {0};
    text_add(&log, given);
    assert_ok(opencl_restore_positions(submitted->data, NULL, 0, &log));
    assert_string_equal(text_string(&log), wanted);
    text_free(&log);
}

static void check_word(const text *submitted, const char *word, const char *position) {
    const size_t line = line_of(submitted, word);
    check_log(submitted,
              format_text("In file included from <kernel>:%zu:\n<kernel>:%zu:50: error: no\n ^\n",
                          line, line),
              format_text("In file included from %s:\n%s:50: error: no\n ^\n", position, position));
}

static void messages_name_the_users_file_and_line(void **state) {
    (void)state;
    for (int indirect = 0; indirect < 2; indirect++) {
        text submitted = submit("a \"b\"\\1?.k", indirect);
        check_word(&submitted, "first", "a \"b\"\\1?.k:1");
        check_word(&submitted, "sixth", "a \"b\"\\1?.k:6");
        check_word(&submitted, "renamed", "made.y:71");
        check_word(&submitted, "renumbered", "made.y:90");
        if (!indirect) {
            check_word(&submitted, "in_outer", "outer.h:3");
            check_word(&submitted, "in_inner", "inner.h:2");
        }
        text_free(&submitted);
    }
}

static void all_else_is_left_alone(void **state) {
    (void)state;
    text submitted = submit("a.k", false);
    const char *const logs[] = {"",
                                "a.k:6:1: error: no\n",
                                "<kernel>:1:11: note: in a define\n",
                                "<kernel>:0:1: x\n<kernel>:99999999999999999999999:1: y",
                                "printf(\"<kernel>:6:1\");\n",
                                "<kernel>:"};
    for (size_t i = 0; i < sizeof logs / sizeof *logs; i++)
        check_log(&submitted, logs[i], logs[i]);
    text_free(&submitted);
}

static void headers_that_are_handed_over_get_their_positions_too(void **state) {
    (void)state;
    const lathe_header given[] = {{"copy/a.h", "\n#line 1 \"/a.h\"\n#include <stdio.h>\nfirst\n"},
                                  {"stdio.h", "/* Built into OpenCL C. */\n"}};
    const compile_request request = {.headers = given, .header_count = 2, .indirect_headers = true};
    text header = {0}, log = {0};
    assert_ok(opencl_prepare_header(&request, 0, &header));
    assert_contains(header.data, given[1].text);
    text_format(&log, "copy/a.h:%zu:1: error\ncopy/a.hpp:9:1: error\n", line_of(&header, "first"));
    assert_ok(opencl_restore_positions("", &(lathe_header){given->name, header.data}, 1, &log));
    assert_string_equal(log.data, "/a.h:2:1: error\ncopy/a.hpp:9:1: error\n");
    text_free(&header);
    text_free(&log);
}

int main(void) {
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(headers_that_are_handed_over_get_their_positions_too),
        cmocka_unit_test(messages_name_the_users_file_and_line),
        cmocka_unit_test(all_else_is_left_alone),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
