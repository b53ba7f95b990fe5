#include "base/hash.h"
#include "core/program/binary.h"
#include "core/program/kernel_names.h"
#include "fuzzer.h"

#include <string.h>

static text exported;

static int export_a_program(void **state) {
    (void)state;
    static const char *const symbols[] = {"plain", "_ZN2ns5scaleIfLi4EEEvPT_f", "_Z4fillPfi"};
    program_image image = {.format = LATHE_FORMAT_PTX, .jit.target = "sm_90", .listed = true};
    text_add(&image.code, ".version 8.0\n");
    text_add(&image.built_for, "sm_90");
    text_add_item(&image.instances, "ns::scale<float, 4>");
    text_add_item(&image.instances, "%s", symbols[1]);
    for (size_t i = 0; i < 3; i++) {
        kernel_record *kernel;
        assert_ok(image_add_kernel(&image, symbols[i], strlen(symbols[i]), &kernel));
        if (i > 0) {
            assert_ok(record_set_signature(kernel, i));
            kernel->params[0] = (param){PARAM_POINTER, 8, "float* x"};
        }
    }
    assert_ok(binary_write(&image, &exported));
    image_free(&image);
    return 0;
}

static int free_export(void **state) {
    (void)state;
    text_free(&exported);
    return 0;
}

static bool parse(const char *input, size_t size) {
    program_image image = {0};
    const lathe_status status = binary_parse(input, size, &image);
    assert_int_not_equal(status, LATHE_ERROR_OUT_OF_MEMORY);
    if (status == LATHE_OK) {
        assert_int_equal(format_detect(input, size, ""), LATHE_FORMAT_EXPORTED);
        assert_ok(image_name_kernels(&image, "_cl_"));
        assert_null(image_instance_symbol(&image, "an instance that no mutant has"));
    }
    image_free(&image);
    return status == LATHE_OK;
}

static bool parse_as_it_is(const char *input, size_t size, void *context) {
    (void)context;
    const bool intact = size == exported.size && memcmp(input, exported.data, size) == 0;
    assert_int_equal(parse(input, size), intact);
    return intact;
}

/* With the checksum made to fit, so that mutants reach the fields behind it. */
static bool parse_sealed(const char *input, size_t size, void *context) {
    (void)context;
    text sealed = {0};
    text_append(&sealed, input, size);
    text_append(&sealed, hash_bytes(input, size).bytes, sizeof(hash128));
    const bool parsed = parse(sealed.data, sealed.size);
    text_free(&sealed);
    return parsed;
}

static void huge_claims_cost_little_memory(void **state) {
    (void)state;
    const size_t peak = peak_memory(), size = exported.size - sizeof(hash128);
    char bytes[1024];
    assert_true(size <= sizeof bytes);
    for (size_t at = 0; at + 4 <= size; at++) {
        memcpy(bytes, exported.data, size);
        memcpy(bytes + at, &(uint32_t){INT32_MAX}, 4);
        parse_sealed(bytes, size, NULL);
    }
    assert_little_memory_since(peak);
}

static void any_change_fails_the_checksum(void **state) {
    (void)state;
    const fuzz_sample samples[] = {{exported.data, exported.size}, {0}};
    fuzz(&(fuzz_target){parse_as_it_is, NULL, samples, NULL, 20000});
}

static void fields_behind_a_valid_checksum(void **state) {
    (void)state;
    const fuzz_sample samples[] = {{exported.data, exported.size - sizeof(hash128)}, {0}};
    static const char *const words[] = {"_Z", "N", "I", "E", "Li", "S_", "P", "99", NULL};
    fuzz(&(fuzz_target){parse_sealed, NULL, samples, words, 100000});
}

static bool demangle(const char *input, size_t size, void *context) {
    (void)size, (void)context;
    text name = {0};
    const bool understood = demangle_name(input, &name);
    assert_true(understood || name.size == 0);
    text_free(&name);
    return understood;
}

static void kernel_symbols(void **state) {
    (void)state;
    static const fuzz_sample samples[] = {
        TEXT_SAMPLE("_ZN2ns5scaleIfLi4EEEvPT_f"), TEXT_SAMPLE("_Z4fillI6__halfLb1EEvv"), {0}};
    static const char *const words[] = {"N", "I", "1aI", "E", "Lin", "S_", "S0_", "PK", "J", NULL};
    fuzz(&(fuzz_target){demangle, NULL, samples, words, 50000});
}

int main(void) {
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(huge_claims_cost_little_memory),
        cmocka_unit_test(any_change_fails_the_checksum),
        cmocka_unit_test(fields_behind_a_valid_checksum),
        cmocka_unit_test(kernel_symbols),
    };
    return cmocka_run_group_tests(tests, export_a_program, free_export);
}
