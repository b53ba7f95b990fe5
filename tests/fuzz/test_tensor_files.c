#include "fuzzer.h"
#include "tensorfile.h"

#include <stdlib.h>
#include <string.h>
#include <unistd.h>

/* What opens must be readable in full; what does not must be named. */
static bool read_everything(const char *input, size_t size, void *context) {
    (void)context;
    const char *path = fuzz_file(input, size);
    tensorfile *file = tensorfile_open(path);
    if (!file) {
        assert_contains(tensorfile_error(), path);
        return false;
    }
    for (size_t i = 0; i < tensorfile_count(file); i++) {
        const tensor *each = tensorfile_at(file, i);
        assert_ptr_equal(tensorfile_find(file, each->name), each);
        assert_true(each->offset + each->count * tensor_type_size(each->type) <= size);
        void *raw = tensor_load(each, each->type), *converted = tensor_load(each, TENSOR_F16);
        assert_int_equal(raw && converted, each->type != TENSOR_UNSUPPORTED);
        free(raw);
        free(converted);
    }
    assert_null(tensorfile_find(file, "a name that no mutant has"));
    tensorfile_close(file);
    return true;
}

/* A sample is a header and then the data. The length in front of it is made to fit, since mutants
 * of a whole file rarely get past that. */
static bool read_framed(const char *input, size_t size, void *context) {
    static char framed[FUZZ_CAPACITY + 16];
    const char *magic = context;
    const size_t start = *magic ? 8 : 0, length_size = *magic ? 4 : 8;
    const uint64_t length = strcspn(input, "\n") + 1;
    memcpy(framed, magic, start);
    for (size_t byte = 0; byte < length_size; byte++)
        framed[start + byte] = (char)(length >> 8 * byte);
    memcpy(framed + start + length_size, input, size);
    return read_everything(framed, start + length_size + size, NULL);
}

#define DATA "0123456789abcdef0123456789abcdef0123456789abcdef"

static void huge_claims_cost_little_memory(void **state) {
    (void)state;
    static const fuzz_sample claims[] = {
        TEXT_SAMPLE("\x93NUMPY\2\0\xff\xff\xff\x3f{'descr'"),
        TEXT_SAMPLE(
            "\x93NUMPY\1\0\x3a\0{'descr':'<f8','fortran_order':True,'shape':(99999999999,)}"),
        TEXT_SAMPLE("\0\0\xf0\5\0\0\0\0{\"w\":"),
        TEXT_SAMPLE("\0\0\0\x3f\0\0\0\0{\"w\":"),
        TEXT_SAMPLE("\xff\xff\xff\xff\xff\xff\xff\xff{}"),
    };
    const size_t peak = peak_memory();
    for (size_t i = 0; i < sizeof claims / sizeof *claims; i++) {
        const char *path = fuzz_file(claims[i].data, claims[i].size);
        assert_null(tensorfile_open(path));
        assert_int_equal(truncate(path, (off_t)1 << 31), 0); /* now the claim may even fit */
        assert_null(tensorfile_open(path));
        assert_contains(tensorfile_error(), "is damaged");
    }
    assert_little_memory_since(peak);
}

static void npy_headers(void **state) {
    (void)state;
    static const fuzz_sample samples[] = {
        TEXT_SAMPLE("{'descr': '<f4', 'fortran_order': False, 'shape': (3, 4), }  \n" DATA),
        TEXT_SAMPLE("{'shape':(2L,1,3),\"descr\":'>i8','fortran_order':True}\n" DATA),
        TEXT_SAMPLE("{'descr': '|b1', 'fortran_order': True, 'shape': (), }\n" DATA),
        {0},
    };
    static const char *const words[] = {"1,",  "0,", "(", ")", "'", "True", "'shape':(9,),",
                                        ">f2", "[",  " ", NULL};
    static char magic[] = "\x93NUMPY\3";
    fuzz(&(fuzz_target){read_framed, magic, samples, words, 10000});
}

static void safetensors_headers(void **state) {
    (void)state;
    static const fuzz_sample samples[] = {
        TEXT_SAMPLE("{\"__metadata__\":{\"a\":\"b\"},\"w\":{\"dtype\":\"BF16\",\"shape\":[2,4],"
                    "\"data_offsets\":[32,48]},\"v\":{\"dtype\":\"F64\",\"shape\":[4],"
                    "\"data_offsets\":[0,32]}}\n" DATA),
        TEXT_SAMPLE("{\"\":{\"dtype\":\"F4\",\"shape\":[96],\"data_offsets\":[0,48]}}\n" DATA),
        {0},
    };
    static const char *const words[] = {"1,", "0,", "[",  "{\"a\":", "null", "\\u0000",
                                        "U8", "-",  ".5", "w",       NULL};
    static char no_magic[8];
    fuzz(&(fuzz_target){read_framed, no_magic, samples, words, 10000});
}

static void whole_files(void **state) {
    (void)state;
    static const fuzz_sample samples[] = {
        TEXT_SAMPLE("\x93NUMPY\1\0\x32\0{'descr':'>u2','fortran_order':True,'shape':(4,6)}" DATA),
        TEXT_SAMPLE("\x38\0\0\0\0\0\0\0{\"w\":{\"dtype\":\"I16\",\"shape\":[24],\"data_offsets\":["
                    "0,48]}}" DATA),
        {0},
    };
    fuzz(&(fuzz_target){read_everything, NULL, samples, NULL, 10000});
}

int main(void) {
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(huge_claims_cost_little_memory),
        cmocka_unit_test(npy_headers),
        cmocka_unit_test(safetensors_headers),
        cmocka_unit_test(whole_files),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
