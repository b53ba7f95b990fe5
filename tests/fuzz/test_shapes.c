#include "bench/cases/shapes_csv.h"
#include "fuzzer.h"

#include <jansson.h>
#include <stdlib.h>
#include <string.h>

static bool parse(const char *input, size_t size, void *context) {
    (void)context;
    case_list cases = {0};
    char error[SHAPES_ERROR_BYTES] = "";
    const bool parsed = shapes_csv_parse(NULL, input, size, true, &cases, error);
    assert_true(parsed ? cases.count > 0 : *error != '\0');
    for (size_t i = 0; i < cases.count; i++) {
        const bench_case *item = &cases.items[i];
        assert_in_range(item->m, 1, INT32_MAX);
        assert_in_range(item->n, 1, INT32_MAX);
        assert_in_range(item->k, 1, INT32_MAX);
        assert_null(strpbrk(item->name, "\n\r\t\x1b"));
        json_t *utf8 = json_string(item->name);
        assert_non_null(utf8);
        json_decref(utf8);
    }
    free(cases.items);
    return parsed;
}

static void tables_of_shapes(void **state) {
    (void)state;
    static const fuzz_sample samples[] = {
        TEXT_SAMPLE(
            "name,m,n,k,dtype\n\"q, \"\"k\"\"\",16,4096,\"2,816\",bf16\nup,1,4.096e+03,8,\n"),
        TEXT_SAMPLE("\xef\xbb\xbfLayers\r\n\r\nK;N;M;Name\r\n4.096;512,0;1;caf\xc3\xa9\r\n;;;\r\n"),
        TEXT_SAMPLE("# m n k\n1   4096\t64\n"),
        TEXT_SAMPLE("name\tm\tn\tk\rcaf\xe9\t1\t2\t3"),
        TEXT_SAMPLE("\xff\xfem\0,\0n\0,\0k\0\n\0\x31\0,\0\x32\0,\0\x33\0"),
        {0},
    };
    static const char *const words[] = {
        ",",        ";",       "\t", " ", "\"\"", ".000", "e", "\xc2\xa0", "\xf0\x9f\x98\x80",
        "\xd8\xd8", "m,n,k\n", "#",  NULL};
    fuzz(&(fuzz_target){parse, NULL, samples, words, 50000});
}

static void a_huge_file_costs_little_memory(void **state) {
    (void)state;
    const size_t size = (size_t)1 << 28;
    char *untouched = calloc(size, 1);
    const size_t peak = peak_memory();
    const bool parsed = untouched && parse(untouched, size, NULL);
    assert_little_memory_since(peak);
    free(untouched);
    assert_false(parsed);
}

int main(void) {
    const struct CMUnitTest tests[] = {cmocka_unit_test(a_huge_file_costs_little_memory),
                                       cmocka_unit_test(tables_of_shapes)};
    return cmocka_run_group_tests(tests, NULL, NULL);
}
