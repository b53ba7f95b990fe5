#include "base/source/directive.h"
#include "base/util.h"
#include "cache/includes.h"
#include "helpers.h"

#include <string.h>
#include <sys/stat.h>

/* The names found, with "?" for what is unknowable and "1" for #pragma once. */
static const char *scan(const char *source) {
    const char *names = "";
    directive found;
    for (size_t at = 0; directive_find(source, strlen(source), at, &found); at = found.end)
        names = format_text("%s%s;", names,
                            found.kind == DIRECTIVE_UNKNOWABLE    ? "?"
                            : found.kind == DIRECTIVE_PRAGMA_ONCE ? "1"
                                                                  : found.name);
    return names;
}

static void finds_includes_however_they_are_written(void **state) {
    (void)state;
    static const char *const cases[][2] = {
        {"#include <a.h>\n#include \"b/c d.h\"", "a.h;b/c d.h;"},
        {" \t# \tinclude<a>\r\n#include\"b\"\r#include <c>", "a;b;c;"},
        {"/* x */ # /* y\n */ include /**/ <a>", "a;"},
        {"#inc\\\nlude \\\r\n <a\\\n.h>", "a.h;"},
        {"%:include <a>", "a;"},
        {"#if 0\n#include <a>\n#else\n#include <b>\n#endif", "a;b;"},
        {"#include_next <a>\n#import <b>\n#embed \"c\"", "a;b;c;"},
        {"#ifdef __has_include\n#if __has_include ( <a> )", "a;"},
        {"#include <a//b>\n#include <c/*>\n#include <d>", "a//b;c/*;d;"},
        {"#pragma once\n#pragma unroll", "1;"},
        {"// #include <a>\n/* #include X\n*/", ""},
        {"// joined \\\n#include <a>\n#include <b>", "b;"},
        {"/*/ #include <a> * / #include <b> *\\\n/\n#include <c>", "c;"},
        {"char *s = \"/* \\\" #include X\";\n#include <a>\n/**/", "a;"},
        {"char c = '\"'; /*\n#include <a>\n*/\n#include <b>", "b;"},
        {"int n = 1'000; /*\n#include <a>\n*/\n#include <b>", "b;"},
        {"#error don't\n#include <a>", "a;"},
        {"auto s = R\"x(\n/* )\" \n)x\";\n#include <a>\n/**/", "a;"},
        {"#define A <a>\n#define B \"b\"\n#define C <\n#define D __TIME__", "a;b;?;"},
        {"#define A \"\\\"/*\"\n#include <a>\n/**/", "a;"},
        {"#include NAME", "?;"},
        {"#include <a\n", "?;"},
        {"#if __has_include(NAME)", "?;"},
        {"char *s = __DATE__ __TIME__;", "?;?;"},
        {"?\?=include <a>", "?;"},
    };
    for (size_t i = 0; i < COUNT_OF(cases); i++)
        if (strcmp(scan(cases[i][0]), cases[i][1]) != 0)
            fail_msg("%s\ngave '%s', not '%s'", cases[i][0], scan(cases[i][0]), cases[i][1]);
}

static void joining_lines_anywhere_changes_nothing(void **state) {
    (void)state;
    static const char source[] = "/* #include <x> */ # include <a.h> // #include <y>\n"
                                 "f(\"\\\"/*\");\n#if __has_include(\"b.h\")\n#include NAME\n";
    uint64_t seed = 1;
    for (int round = 0; round < 300; round++) {
        const char *joined = source;
        for (int i = 0; i < 3; i++) {
            const int at = (int)random_below(&seed, strlen(joined));
            if (joined[at] != '\n')
                joined = format_text("%.*s\\\n%s", at, joined, joined + at);
        }
        assert_string_equal(scan(joined), "a.h;b.h;?;");
    }
}

typedef struct setting {
    const char *source, *first, *second, *system;
    lathe_header header;
    include_findings findings;
} setting;

static hash128 key_of(setting *in) {
    text folders = {0}, system = {0};
    text_add_item(&folders, "%s", in->first);
    text_add_item(&folders, "%s", in->second);
    text_add_item(&system, "%s", in->system);
    hash128 key = {0};
    assert_ok(includes_hash(in->source, strlen(in->source),
                            &(include_search){&in->header, 1, &folders, &system}, &key,
                            &in->findings));
    text_free(&folders);
    text_free(&system);
    return key;
}

static setting new_setting(const char *source) {
    return (setting){source, temp_folder(), temp_folder(), temp_folder(), {"memory.h", ""}, {0}};
}

static void the_key_follows_every_header(void **state) {
    (void)state;
    setting in = new_setting("#include \"memory.h\"\n#if __has_include(<maybe.h>)\n#endif");
    in.header.text = "#include <sub/a.h>";
    const char *const edits[][3] = {
        {in.second, "sub/a.h", "#include \"b.h\""},
        {in.second, "sub/b.h", "#include \"../c.h\"\n#include <toolkit.h>"},
        {in.second, "c.h", "int a;"},
        {in.second, "c.h", "int b;"}, /* the same size, within the same tick */
        {in.system, "toolkit.h", "#include \"deep/d.h\"\n#include HOST_HEADER"},
        {in.system, "deep/d.h", "1"},
        {in.system, "deep/d.h", "2"},
        {in.first, "sub/a.h", "hides the other"},
        {in.first, "maybe.h", ""},
    };
    for (size_t i = 0; i < COUNT_OF(edits); i++) {
        const hash128 before = key_of(&in);
        put_text(in.first, "unrelated.h", edits[i][2]);
        assert_true(hash_equal(before, key_of(&in)));
        put_text(edits[i][0], edits[i][1], edits[i][2]);
        if (hash_equal(before, key_of(&in)))
            fail_msg("edit %zu, to %s, left the key as it was", i, edits[i][1]);
        assert_false(in.findings.unknowable);
    }
    const hash128 before = key_of(&in);
    in.header.text = "#include <sub/a.h> ";
    assert_false(hash_equal(before, key_of(&in)));
}

static void cycles_end_and_the_unknowable_is_reported(void **state) {
    (void)state;
    setting in = new_setting("#include <x/a.h>");
    put_text(in.first, "x/a.h", "#include \"../y/b.h\"\n#include \"./a.h\"");
    put_text(in.first, "y/b.h", "#include \"../x/a.h\"\n#include \"../y/b.h\"");
    key_of(&in);
    assert_true(in.findings.reads_files && !in.findings.unknowable &&
                !in.findings.indirect_headers);
    put_text(in.first, "y/b.h", "#include <memory.h>");
    key_of(&in);
    assert_true(in.findings.indirect_headers && !in.findings.unknowable);
    put_text(in.first, "y/b.h", "#include NAME");
    key_of(&in);
    assert_true(in.findings.unknowable);

    in = new_setting("#include <pipe.h>");
    assert_int_equal(mkfifo(format_text("%s/pipe.h", in.first), 0600), 0);
    key_of(&in);
    assert_true(in.findings.unknowable);
}

static void raw_options_are_understood_or_distrusted(void **state) {
    (void)state;
    const char *folder = temp_folder();
    const char *const *naming[] = {LIST(format_text("-I%s", folder)), LIST("-I", folder),
                                   LIST(format_text("-w -I %s", folder)),
                                   LIST(format_text("--include-path=%s", folder))};
    for (size_t i = 0; i < COUNT_OF(naming); i++) {
        text folders = {0};
        assert_null(includes_from_options(naming[i], &folders));
        assert_string_equal(text_string(&folders), folder);
        text_free(&folders);
    }
    const char *const hiding[] = {"-include x.h", "--pre-include=x.h", "@options",
                                  "-isystem x",   "-I\"a b\"",         "-DT=__TIME__"};
    for (size_t i = 0; i < COUNT_OF(hiding); i++) {
        text folders = {0};
        assert_ptr_equal(includes_from_options(LIST("-w", hiding[i]), &folders), hiding[i]);
        text_free(&folders);
    }
}

int main(void) {
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(finds_includes_however_they_are_written),
        cmocka_unit_test(joining_lines_anywhere_changes_nothing),
        cmocka_unit_test(the_key_follows_every_header),
        cmocka_unit_test(cycles_end_and_the_unknowable_is_reported),
        cmocka_unit_test(raw_options_are_understood_or_distrusted),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
