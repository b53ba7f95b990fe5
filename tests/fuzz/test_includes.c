#include "cache/includes.h"
#include "fuzzer.h"

#include <string.h>

static const char *folder, *header;
static text folders;

static const fuzz_sample samples[] = {
    TEXT_SAMPLE("#include \"h\"\n"),
    TEXT_SAMPLE("/* a */ # /* b */ include <h> // c\nint x;\n"),
    TEXT_SAMPLE("const char *s = \"/*\\\"\", c = '\"';\r\n#inc\\\nlude \"./h\"\r\n// */\n"),
    TEXT_SAMPLE("auto r = R\"x(\" /*)x\"; int n = 1'000;\n#if 1\n%:include <h>\n#endif\n"),
    TEXT_SAMPLE("#\0inc\\\f\nlude\v<h>\n"),
    {0},
};
static const char *const words[] = {"/*",
                                    "*/",
                                    "//",
                                    "\\\n",
                                    "\\ \n",
                                    "'",
                                    "R\"(",
                                    ")\"",
                                    "\r",
                                    "\f",
                                    "#",
                                    " ",
                                    "\n#if 0\n",
                                    "\n#endif\n",
                                    "\n#define H <h>\n#include H\n",
                                    "__has_include(",
                                    NULL};

static int make_folder(void **state) {
    (void)state;
    folder = temp_folder();
    header = put_text(folder, "h", "");
    text_add_item(&folders, "%s", folder);
    return 0;
}

static int free_folders(void **state) {
    (void)state;
    text_free(&folders);
    return 0;
}

/* Whether a change to the header would be noticed, or the source is built uncached. */
static bool follows_header(const char *input, size_t size, void *context) {
    (void)context;
    const include_search search = {.folders = &folders, .system_folders = &(text){0}};
    hash128 keys[2] = {0};
    include_findings findings;
    for (int i = 0; i < 2; i++) {
        overwrite_file(header, i ? "included" : "        ", strlen("included"));
        assert_ok(includes_hash(input, size, &search, &keys[i], &findings));
    }
    assert_int_equal(findings.reads_files, !hash_equal(keys[0], keys[1]));
    return findings.unknowable || findings.reads_files;
}

static void sources(void **state) {
    (void)state;
    fuzz(&(fuzz_target){follows_header, NULL, samples, words, 10000});
}

static process_result preprocess(const char *path) {
    return run_process((const char *const[]){"c++", "-E", "-P", "-xc++", "-std=c++17", "-nostdinc",
                                             "-I", folder, path, NULL},
                       NULL);
}

static bool agrees_with_preprocessor(const char *input, size_t size, void *context) {
    if (follows_header(input, size, context))
        return true;
    const process_result result = preprocess(fuzz_file(input, size));
    if (result.status == 0 && strstr(result.out, "included") && !memmem(input, size, "included", 8))
        fail_msg("the key misses the header that this includes:\n%s", input);
    return false;
}

static void no_header_that_a_preprocessor_reads_is_missed(void **state) {
    (void)state;
    if (run_process((const char *const[]){"sh", "-c", "command -v c++", NULL}, NULL).status != 0)
        skip_because("there is no C++ compiler to compare with");
    overwrite_file(header, "included", strlen("included"));
    for (const fuzz_sample *sample = samples; sample->data; sample++)
        assert_contains(preprocess(fuzz_file(sample->data, sample->size)).out, "included");
    fuzz(&(fuzz_target){agrees_with_preprocessor, NULL, samples, words, 400});
}

int main(void) {
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(sources), cmocka_unit_test(no_header_that_a_preprocessor_reads_is_missed)};
    return cmocka_run_group_tests(tests, make_folder, free_folders);
}
