/* Which header an #include means, and how it is read: alike on every compiler. */
#include "base/embedded.h"
#include "base/source/directive.h"
#include "base/source/source.h"
#include "base/util.h"
#include "helpers.h"

#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#define MARK "\xef\xbb\xbf"

static const char *enter_new_folder(void) {
    const char *folder = temp_folder();
    assert_int_equal(chdir(folder), 0);
    use_fresh_cache();
    return folder;
}

static void the_working_folder_comes_last(void **state) {
    const char *here = enter_new_folder();
    for (const char *const *name = LIST("deep.h", "angle.h", "macro.h", "top.h"); *name; name++)
        put_text(here, *name, "#error the working folder's header was taken\n");
    put_text(here, "only.h", "#define ONLY 4\n");
    put_text(here, "first/top.h", "#include \"middle.h\"\n#include \"middle.h\"\n");
    put_text(here, "first/middle.h",
             "#pragma once\n#include \"deep.h\"\n#include <angle.h>\n#include \"only.h\"\n"
             "enum { SUM = DEEP + ANGLE + ONLY };\n");
    put_text(here, "second/deep.h", "#define DEEP 7770000\n");
    put_text(here, "second/angle.h", "#define ANGLE 30\n");
    put_text(here, "second/macro.h", "#define MACRO 7771111\n");
    lathe_program_desc desc = *LATHE_PROGRAM_DESC(.source = "#include \"top.h\"\n" ANSWER("SUM"),
                                                  .include_dirs = LIST("first", "second"));
    expect_answer(*state, &desc, 7770034);
    assert_true(try_build(*state, &desc).cached);
    put_text(here, "only.h", "#define ONLY 5\n");
    expect_answer(*state, &desc, 7770035);
    desc.source = "#define NAME \"macro.h\"\n#include NAME\n" ANSWER("MACRO");
    expect_answer(*state, &desc, 7771111);
}

static void a_quoted_name_in_the_working_folder_beats_a_stand_in(void **state) {
    const fixture *f = *state;
    const char *name = f && f->info.backend == LATHE_BACKEND_OPENCL ? "math.h" : "new";
    put_text(enter_new_folder(), name, "#define OWN 7773333\n");
    expect_answer(
        f, LATHE_PROGRAM_DESC(.source = format_text("#include \"%s\"\n%s", name, ANSWER("OWN"))),
        7773333);
    expect_answer(
        f,
        LATHE_PROGRAM_DESC(.source = format_text("#include <%s>\n%s", name,
                                                 "enum { OWN = 7774444 };\n" ANSWER("OWN"))),
        7774444);
}

static void a_header_in_memory_finds_its_neighbour(void **state) {
    const lathe_header headers[] = {{"d/a.h", "#include \"b.h\""}, {"d/b.h", "#define B 7772222"}};
    expect_answer(*state,
                  LATHE_PROGRAM_DESC(.source = "#include <d/a.h>\n" ANSWER("B"), .headers = headers,
                                     .header_count = 2),
                  7772222);
}

static void unrelated_files_stay_out_of_the_key(void **state) {
    const char *here = enter_new_folder();
    const lathe_header header = {"matmul/element.h", "#define VALUE 1"};
    const lathe_program_desc *desc =
        LATHE_PROGRAM_DESC(.path = "opencl/matmul/k.cl",
                           .source = "#include \"matmul/element.h\"\n" ANSWER("VALUE"),
                           .headers = &header, .header_count = 1);
    assert_ok(try_build(*state, desc).status);
    for (const char *const *name =
             LIST("element.h", "matmul/element.h", "opencl/matmul/matmul/element.h", "math.h",
                  "stdint.h", "sys/types.h", "lathe/kernel.h");
         *name; name++)
        put_text(here, *name, "#error unrelated\n#include MACRO\n");
    assert_true(try_build(*state, desc).cached);
    use_fresh_cache();
    assert_ok(try_build(*state, desc).status);
}

/* Any include of theirs that is not in memory would be looked for in the working folder. */
static void own_kernels_include_only_embedded_files(void **state) {
    (void)state;
    size_t checked = 0;
    for (const embedded_file *file = embedded_files; file->path; file++) {
        if (starts_with(file->path, "libc/") || starts_with(file->path, "lathe/"))
            continue;
        const int folder = (int)strcspn(file->path, "/");
        directive found;
        for (size_t at = 0; directive_find(file->text, strlen(file->text), at, &found);
             at = found.end) {
            if (found.kind == DIRECTIVE_PRAGMA_ONCE || found.kind == DIRECTIVE_NAME_MACRO)
                continue;
            checked++;
            if (found.kind != DIRECTIVE_INCLUDE ||
                !(embedded_text(format_text("%.*s/%s", folder, file->path, found.name)) ||
                  embedded_text(format_text("portable/%s", found.name)) ||
                  (starts_with(file->path, "cuda/") &&
                   embedded_text(format_text("libc/%s", found.name))) ||
                  strcmp(found.name, "lathe/kernel.h") == 0))
                fail_msg("%s depends on '%s', which is not embedded", file->path, found.name);
        }
    }
    assert_true(checked > 0);
}

static const char *saved_as(const char *source, const char *mark, const char *line_end) {
    const char *saved = mark;
    for (const char *end; (end = strchr(source, '\n')); source = end + 1)
        saved = format_text("%s%.*s%s", saved, (int)(end - source), source, line_end);
    return saved;
}

static void marks_and_line_ends_change_nothing(void **state) {
    static const char *const forms[][2] = {{MARK, "\r\n"}, {"", "\r"}, {MARK, "\r\r\n"}};
    for (size_t i = 0; i < COUNT_OF(forms); i++) {
#define SAVED(source) saved_as(source, forms[i][0], forms[i][1])
        const char *folder = temp_folder();
        put_text(folder, "clean.h", "#include \"sub/saved.h\"\n");
        put_text(folder, "sub/near.h", "#define NEAR 7773000\n");
        put_text(folder, "sub/saved.h",
                 SAVED("#pragma once\n// note\n#include \"near.h\"\n#include \"../clean.h\"\n"
                       "enum { DISK = NEAR + __LINE__ };\n"));
        const lathe_header header = {"memory.h", SAVED("// note\n#define MEMORY \\\n 20\n")};
        const char *source = SAVED("// note\n#include \"clean.h\"\n#include \"memory.h\"\n" ANSWER(
            "DISK + MEMORY + 100 * __LINE__"));
        expect_answer(*state,
                      LATHE_PROGRAM_DESC(.path = i % 2 ? put_text(folder, "k.txt", source) : NULL,
                                         .source = i % 2 ? NULL : source,
                                         .include_dirs = LIST(folder), .headers = &header,
                                         .header_count = 1),
                      7773525);
    }
}

static void errors_name_the_header_as_it_is_saved(void **state) {
    const fixture *f = *state;
    const char *folder = temp_folder();
    put_text(folder, "marked.h", MARK "// one\r// two\rnonsense here;\r");
    put_file(folder, "wide.h", "\xff\xfei\0n\0t\0", 8);
    const build_result result =
        try_build(*state, LATHE_PROGRAM_DESC(.source = "#include \"marked.h\"\n",
                                             .include_dirs = LIST(folder)));
    assert_int_equal(result.status, LATHE_ERROR_BUILD_FAILED);
    const bool is_cuda = !f || f->info.backend == LATHE_BACKEND_CUDA;
    assert_contains(result.errors, format_text("%s/marked.h%s", folder, is_cuda ? "(3)" : ":3"));
    assert_contains(try_build(f, LATHE_PROGRAM_DESC(.source = "#include <wide.h>\n",
                                                    .include_dirs = LIST(folder)))
                        .errors,
                    "save it as UTF-8");
}

static void cleaning_keeps_the_lines(void **state) {
    (void)state;
    static const char *const ends[] = {"\n", "\r\n", "\r"};
    uint64_t seed = 3;
    for (int round = 0; round < 200; round++) {
        const size_t lines = 1 + random_below(&seed, 8);
        text source = {0};
        text_add(&source, round % 2 ? MARK : "");
        for (size_t i = 0; i < lines; i++)
            text_format(&source, "x%s", ends[random_below(&seed, COUNT_OF(ends))]);
        text_add(&source, round % 3 ? "" : "\x1a");
        source_clean(&source);
        assert_true(source_is_clean(source.data, source.size) && source.data[0] == 'x');
        assert_int_equal(source_count_lines(source.data, source.data + source.size), lines);
        text_free(&source);
    }
}

static void an_uncached_build_says_why(void **state) {
    const char *cache = use_fresh_cache(), *folder = temp_folder();
    put_text(folder, "stamp.h", "#if 0\n__TIME__\n#endif\n");
    const struct {
        const lathe_program_desc *desc;
        const char *reason;
    } cases[] = {
        {LATHE_PROGRAM_DESC(.source = "#define H <lathe/kernel.h>\n#include H\n" ANSWER("1")),
         "the source has `#include H`"},
        {LATHE_PROGRAM_DESC(.source = "#include <stamp.h>\n" ANSWER("1"),
                            .include_dirs = LIST(folder)),
         "stamp.h has `__TIME__`"},
        {LATHE_PROGRAM_DESC(.source = ANSWER("1"), .defines = LIST("WHEN=__DATE__")),
         "'WHEN=__DATE__'"},
    };
    for (size_t i = 0; i < COUNT_OF(cases); i++) {
        const build_result result = try_build(*state, cases[i].desc);
        assert_contains(result.info, "this build is not cached");
        assert_contains(result.info, cases[i].reason);
    }
    const lathe_program_desc *plain = LATHE_PROGRAM_DESC(.source = ANSWER("1"));
    setenv("LATHE_CACHE_SIZE", "100", 1);
    assert_contains(try_build(*state, plain).info, "do not fit in LATHE_CACHE_SIZE");
    unsetenv("LATHE_CACHE_SIZE");
    setenv("LATHE_CACHE_DIR", put_text(cache, "a file", ""), 1);
    assert_contains(try_build(*state, plain).info, "a file cannot be used");
    setenv("LATHE_CACHE", "off", 1);
    assert_null(strstr(try_build(*state, plain).info, "not cached"));
    use_fresh_cache();
    assert_null(strstr(try_build(*state, plain).info, "not cached"));
}

int main(void) {
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(the_working_folder_comes_last),
        cmocka_unit_test(a_quoted_name_in_the_working_folder_beats_a_stand_in),
        cmocka_unit_test(a_header_in_memory_finds_its_neighbour),
        cmocka_unit_test(unrelated_files_stay_out_of_the_key),
        cmocka_unit_test(own_kernels_include_only_embedded_files),
        cmocka_unit_test(marks_and_line_ends_change_nothing),
        cmocka_unit_test(errors_name_the_header_as_it_is_saved),
        cmocka_unit_test(cleaning_keeps_the_lines),
        cmocka_unit_test(an_uncached_build_says_why),
    };
    return run_offline_and_on_devices(tests, COUNT_OF(tests));
}
