#include "bench/cases/shapes_csv.h"
#include "bench/matmul/describe.h"
#include "support/harness.h"
#include "support/process.h"

#include <stdlib.h>
#include <string.h>

static bench_case only_case(const void *bytes, size_t size, bool needs_m) {
    case_list cases = {0};
    char error[SHAPES_ERROR_BYTES];
    if (!shapes_csv_parse(NULL, bytes, size, needs_m, &cases, error))
        fail_msg("%s, in:\n%.*s", error, (int)size, (const char *)bytes);
    assert_int_equal(cases.count, 1);
    const bench_case item = cases.count ? cases.items[0] : (bench_case){0};
    free(cases.items);
    return item;
}

static bench_case parsed(const char *text) {
    return only_case(text, strlen(text), true);
}

static void assert_refused(const char *text, const char *cause) {
    case_list cases = {0};
    char error[SHAPES_ERROR_BYTES];
    assert_false(shapes_csv_parse(NULL, text, strlen(text), true, &cases, error));
    assert_contains(error, cause);
    free(cases.items);
}

static void every_way_of_saving_gives_the_same_shape(void **state) {
    static const char *const files[] = {
        "m,n,k\n16,4096,128256",
        "\xef\xbb\xbfm,n,k\r\n16,4096,128256\r\n",
        "m,n,k\r16,4096,128256\r",
        "K;N;M\n128256;4096;16\n",
        "sep=;\nm;n;k\n16,00;4.096;128.256,0\n",
        "m\tn\tk\n16\t4 096\t128\342\200\257256\n",
        "m   n     k\n16  4096  128_256\n",
        " \"m\" , \"n\" , \"k\" \n\"16\", \"4,096\", \"128,256.00\"\n",
        "Shapes with m, n and k\n\n,m,n,k,,\n,,,,\n0,16.0,4096.0,128256.0,,\n# done\n",
        "m,n,k,notes\nAttention\n16,4096,128256,\"two\nlines\"\nm,n,k,notes\n",
        "name,m,n,k\nup,16,4096,128256\nTotal,16,4096,128256\n",
        "# m,n,k\n1.6000e+01,4.0960e+03,1.28256e+05\n",
    };
    (void)state;
    for (size_t i = 0; i < sizeof files / sizeof *files; i++)
        assert_string_equal(matmul_shape((const bench_case[]){parsed(files[i])}).text,
                            "16x4096x128256");
}

static void names_and_types_are_kept_in_any_encoding(void **state) {
    (void)state;
    bench_case item = parsed("name,m,n,k,dtype\n\"a \"\"b\"\", c\",1,2,3,torch.bfloat16\n");
    assert_string_equal(item.name, "a \"b\", c");
    assert_int_equal(item.dtype, LATHE_BF16);

    item = parsed("name,m,n,k,dtype\ncaf\xe9\x1b,1,2,3,FP16\n");
    assert_string_equal(item.name, "caf\xc3\xa9 ");
    assert_int_equal(item.dtype, LATHE_F16);

    static const char latin[] = "name\tm\tn\tk\r\ncaf\xe9\t1\t2\t3\r\n";
    char wide[2 * sizeof latin] = {'\xff', '\xfe'};
    for (size_t i = 0; latin[i]; i++)
        wide[2 + 2 * i] = latin[i];
    item = only_case(wide, sizeof wide, true);
    assert_string_equal(item.name, "caf\xc3\xa9");
    assert_int_equal(item.k, 3);
    assert_int_equal(item.dtype, LATHE_DTYPE_DEFAULT);
}

static void a_long_name_is_cut_between_characters(void **state) {
    (void)state;
    char text[2 * CASE_NAME_BYTES];
    for (size_t i = 0; i < sizeof text; i++)
        text[i] = "\xc3\xa9"[i % 2];
    bench_case item;
    case_set_name(&item, text, sizeof text);
    assert_int_equal(strlen(item.name), CASE_NAME_BYTES - 2);
}

/* The cases' names and shapes, as "up 1x2x3; down 4x5x6; ". */
static const char *listed(const char *text) {
    case_list cases = {0};
    char error[SHAPES_ERROR_BYTES];
    if (!shapes_csv_parse(NULL, text, strlen(text), true, &cases, error))
        fail_msg("%s, in:\n%s", error, text);
    const char *list = "";
    for (const bench_case *item = cases.items; item < cases.items + cases.count; item++)
        list = format_text("%s%s %s; ", list, item->name, matmul_shape(item).text);
    free(cases.items);
    return list;
}

static void a_complete_row_is_a_case_whatever_its_name(void **state) {
    static const char *const names[] = {"sum",      "Total",   "TOTALS", "Grand total",
                                        "subtotal", "#2 proj", "#proj",  "#N/A",
                                        "n",        "name",    "7"};
    (void)state;
    for (size_t i = 0; i < sizeof names / sizeof *names; i++) {
        const char *name = names[i], *wanted = format_text("up 1x2x3; %s 4x5x6; ", name);
        assert_string_equal(listed(format_text("name,m,n,k\nup,1,2,3\n%s,4,5,6\n", name)), wanted);
        assert_string_equal(listed(format_text("m,n,k,name\n1,2,3,up\n4,5,6,%s\n", name)), wanted);
        assert_string_equal(parsed(format_text("name,m,n,k\n%s,4,5,6\n", name)).name, name);
        assert_refused(format_text("name,m,n,k\nup,1,2,3\n%s,4,5,six\n", name), "line 3");
    }
    assert_string_equal(parsed("name,m,n,k\n\"# of heads\",4,5,6").name, "# of heads");
    assert_string_equal(parsed("name,m,n,k,axis\nn,4,5,6,k").name, "n");
}

static void totals_and_comments_are_no_cases(void **state) {
    (void)state;
    assert_string_equal(listed("name,m,n,k\na,1,2,3\nb,1,2,3\nSubtotal,2,4,6\n# c,7,8,9\n"
                               "d,1,1,1\nSubtotal,1,1,1\n#2 is next\nTotal,3,5,7\nSum,,5,\n"),
                        "a 1x2x3; b 1x2x3; d 1x1x1; ");
    assert_string_equal(listed("m,n,k\n1,2,3\n#4,5,6\nTotal,2,3\n"), " 1x2x3; ");
}

static void a_later_header_may_order_the_columns_anew(void **state) {
    (void)state;
    assert_string_equal(listed("m,n,k\n1,2,3\nk,n,m\n6,5,4\n"), " 1x2x3;  4x5x6; ");
}

/* The run then stops at the second file, before it opens a device. */
static void a_shape_that_is_left_out_gets_a_notice(void **state) {
    const process_options input = {.input = "early,9,9,9\nname,m,n,k\nup,1,2,3\nsum,1,2,3\n"
                                            "# off,4,5,6\nlone 4 5 6\n# a remark\nAttention\n"};
    (void)state;
    const char *notices =
        RUN_LATHE_WITH(&input, "bench", "--shapes", "-", "--shapes", "/dev/null").err;
    assert_contains(notices, "line 1 is left out, since it is above the header");
    assert_contains(notices, "line 4 is left out as the totals");
    assert_contains(notices, "line 5 is left out as a comment");
    assert_contains(notices, "line 6 is left out as a heading");
    assert_null(strstr(notices, "line 7"));
    assert_null(strstr(notices, "line 8"));
}

static void m_may_come_from_elsewhere(void **state) {
    (void)state;
    assert_int_equal(only_case("n,k\n5,6", 7, false).m, 0);
    assert_refused("n,k\n5,6", "--batch");
}

static void doubtful_input_is_refused_with_its_line(void **state) {
    (void)state;
    assert_refused("", "no line names the columns");
    assert_refused("1,2,3\n", "no line names the columns");
    assert_refused("m,n,k\n", "no shapes");
    assert_refused("m,n,k,N\n1,2,3,4\n", "two columns are named n");
    assert_refused("m,n,k\r\n\r\n1,0,3\r\n", "line 3: n is \"0\"");
    assert_refused("m,n,k\n1,2\n", "line 2: k is \"\"");
    assert_refused("m,n,k\n1,2,3\n#REF!,2,3\n", "line 3: m is \"#REF!\"");
    assert_refused("m,n,k\n1,2,3.5\n", "whole number");
    assert_refused("m,n,k\n1,2,-3\n", "whole number");
    assert_refused("m,n,k\n1,2,2147483648\n", "whole number");
    assert_refused("m,n,k\n1,2,4.000\n", "thousands or a fraction");
    assert_refused("m,n,k\n1,2,1.28E+05\n", "rounded away");
    assert_refused("m,n,k\n1,4,096,3\n", "4 fields and the header 3");
    assert_refused("m,n,k\n1,2,3\n4;5;6\n", "line 3");
    assert_refused("m,n,k\n1,2,\"3\n4,5,6\n", "line 2: a quote is never closed");
    assert_refused("m,n,k,dtype\n1,2,3,int8\n", "bf16, f16 or f32");
}

static void limits_are_stated(void **state) {
    (void)state;
    char *text = calloc(SHAPES_MAX_BYTES + 2, 1);
    assert_non_null(text);
    char *end = stpcpy(text, "m,n,k\n");
    for (int i = 0; i <= MAX_CASES; i++)
        end = stpcpy(end, "1,2,3\n");
    assert_refused(text, "more than 4096 shapes");
    memset(text, '\n', SHAPES_MAX_BYTES + 1);
    assert_refused(text, "1 MiB");
    free(text);
}

int main(void) {
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(every_way_of_saving_gives_the_same_shape),
        cmocka_unit_test(names_and_types_are_kept_in_any_encoding),
        cmocka_unit_test(a_long_name_is_cut_between_characters),
        cmocka_unit_test(a_complete_row_is_a_case_whatever_its_name),
        cmocka_unit_test(totals_and_comments_are_no_cases),
        cmocka_unit_test(a_later_header_may_order_the_columns_anew),
        cmocka_unit_test(a_shape_that_is_left_out_gets_a_notice),
        cmocka_unit_test(m_may_come_from_elsewhere),
        cmocka_unit_test(doubtful_input_is_refused_with_its_line),
        cmocka_unit_test(limits_are_stated),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
