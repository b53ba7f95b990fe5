/* The files library on mutants of every kind of checkpoint. */
#include "fuzzer.h"
#include "support/checkpoints.h"

#include <lathe/files.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

/* So that a pointer outside the files crashes, or is seen by a sanitizer. */
static void touch(const void *data, size_t size) {
    if (data && size) {
        (void)*(const volatile char *)data;
        (void)((const volatile char *)data)[size - 1];
    }
}

static void read_tensor(const lathe_checkpoint *checkpoint, size_t index) {
    lathe_tensor_info info = {.struct_size = sizeof info};
    size_t found = SIZE_MAX;
    assert_ok(lathe_checkpoint_get_tensor(checkpoint, index, &info));
    assert_ok(lathe_checkpoint_find_tensor(checkpoint, info.name, &found));
    assert_int_equal(found, index);
    assert_in_range(info.size, 0, FUZZ_CAPACITY);
    touch(info.data, info.size);
    static unsigned char copy[FUZZ_CAPACITY * 4];
    const lathe_status raw =
        lathe_checkpoint_read_tensor(checkpoint, index, 0, info.count, 0, copy);
    if (raw == LATHE_OK && info.data)
        assert_memory_equal(copy, info.data, info.size);
    const lathe_status converted =
        lathe_checkpoint_read_tensor(checkpoint, index, 0, info.count, LATHE_F16, copy);
    assert_true(converted == LATHE_OK ? raw == LATHE_OK : converted == LATHE_ERROR_UNSUPPORTED);
}

/* A layer that is described can be made into weights, and one that is not is named. */
static void describe_layer(const lathe_checkpoint *checkpoint, size_t index) {
    lathe_layer_info info = {.struct_size = sizeof info};
    size_t found;
    assert_ok(lathe_checkpoint_get_layer(checkpoint, index, &info));
    assert_ok(lathe_checkpoint_find_layer(checkpoint, info.name, &found));
    assert_non_null(info.format);
    const int64_t experts[] = {LATHE_WHOLE_LAYER, info.experts - 1};
    for (size_t i = 0; i < 2; i++) {
        lathe_weights_desc desc = {.struct_size = sizeof desc};
        if (lathe_checkpoint_describe_weights(checkpoint, index, experts[i], &desc) != LATHE_OK) {
            assert_contains(lathe_last_error(), "layer \"");
            assert_true(i == 0 || info.problem || !info.quantised);
            continue;
        }
        assert_ok(lathe_weights_check(&desc));
        const lathe_weights_tensor parts[] = {desc.values, desc.scales, desc.zeros,
                                              desc.group_index, desc.global_scale};
        for (size_t part = 0; part < sizeof parts / sizeof *parts; part++)
            touch(parts[part].data, parts[part].size);
    }
}

static bool use_everything(const char *path) {
    lathe_checkpoint *checkpoint;
    if (lathe_checkpoint_open(path, &checkpoint) != LATHE_OK) {
        assert_contains(lathe_last_error(), path);
        return false;
    }
    for (size_t i = 0; i < lathe_checkpoint_tensor_count(checkpoint); i++)
        read_tensor(checkpoint, i);
    for (size_t i = 0; i < lathe_checkpoint_layer_count(checkpoint); i++)
        describe_layer(checkpoint, i);
    const char *metadata;
    const lathe_status status = lathe_checkpoint_get_text(checkpoint, NULL, &metadata);
    assert_true(status == LATHE_OK ? *metadata == '{' : status == LATHE_ERROR_NOT_FOUND);
    size_t index;
    assert_fails(lathe_checkpoint_find_tensor(checkpoint, "a name that no mutant has", &index),
                 LATHE_ERROR_NOT_FOUND, path);
    lathe_checkpoint_release(checkpoint);
    return true;
}

static bool read_everything(const char *input, size_t size, void *context) {
    (void)context;
    return use_everything(fuzz_file(input, size));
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

#define GGUF "GGUF\3\0\0\0"
#define NONE "\0\0\0\0\0\0\0\0"
#define ONE "\1\0\0\0\0\0\0\0"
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
        /* Tensors, keys, a key's name, a string, an array of strings, and a tensor's shape. */
        TEXT_SAMPLE(GGUF "\0\0\0\4\0\0\0\0" NONE),
        TEXT_SAMPLE(GGUF "\0\0\x10\0\0\0\0\0" NONE),
        TEXT_SAMPLE(GGUF NONE "\0\0\0\4\0\0\0\0"),
        TEXT_SAMPLE(GGUF NONE ONE "\0\0\0\x40\0\0\0\0-----"),
        TEXT_SAMPLE(GGUF NONE ONE ONE "k\x08\0\0\0\0\0\0\x40\0\0\0\0"),
        TEXT_SAMPLE(GGUF NONE ONE ONE "k\x09\0\0\0\x08\0\0\0\0\0\0\x08\0\0\0\0"),
        TEXT_SAMPLE(GGUF ONE NONE ONE "w\1\0\0\0\0\0\0\0\0\1\0\0\0\0\0\0" NONE),
    };
    const size_t peak = peak_memory();
    for (size_t i = 0; i < sizeof claims / sizeof *claims; i++) {
        const char *path = fuzz_file(claims[i].data, claims[i].size);
        lathe_checkpoint *checkpoint;
        assert_fails(lathe_checkpoint_open(path, &checkpoint), LATHE_ERROR_IO, "is damaged");
        assert_int_equal(truncate(path, (off_t)1 << 31), 0); /* now the claim may even fit */
        assert_fails(lathe_checkpoint_open(path, &checkpoint), LATHE_ERROR_IO, "is damaged");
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

static void gguf_files(void **state) {
    (void)state;
    static file_bytes files[2];
    files[0] = *make_gguf("general.alignment u32 8; t strings a,bc,; x f32 1; split.count u16 1",
                          "a.weight Q4_0 1x32; b_exps F16 2x1x2; c FUTURE 1x1");
    files[1] = *make_gguf("", "w.weight MXFP4 2x1x32; e F32 0x4");
    const fuzz_sample samples[] = {
        {files[0].data, files[0].size}, {files[1].data, files[1].size}, {0}};
    static const char *const words[] = {"\x09", "\x08",    "\x0c", "\xff\xff\xff\xff",
                                        "\x80", ".weight", NULL};
    fuzz(&(fuzz_target){read_everything, NULL, samples, words, 20000});
}

typedef struct folder_file {
    const char *folder, *path;
} folder_file;

static bool read_folder(const char *input, size_t size, void *context) {
    const folder_file *mutated = context;
    overwrite_file(mutated->path, input, size);
    return use_everything(mutated->folder);
}

#define EVERY_FORMAT                                                                               \
    "g.qweight I32 4x8; g.scales F16 2x8; g.qzeros I32 2x1; g.g_idx I32 32=0,1;"                   \
    "a.qweight I32 32x1; a.scales F16 2x8; a.qzeros I32 2x1;"                                      \
    "p.weight_packed I32 2x4; p.weight_scale F16 2x2; p.weight_shape I64 2=2,32;"                  \
    "f.weight F8_E4M3 2x32; f.weight_scale F32 -;"                                                 \
    "n.weight U8 1x16; n.weight_scale F8_E4M3 1x2; n.weight_scale_2 F32 -;"                        \
    "m_blocks U8 2x1x1x16; m_scales U8 2x1x1;"                                                     \
    "experts.0.w.weight F16 1x2; experts.1.w.weight F16 1x2;"                                      \
    "experts.gate_up_proj F16 1x2x1; experts.down_proj F16 1x1x1"

static const char *const configs[] = {
    "{'quant_method':'gptq','bits':4,'group_size':16,'sym':true,'dynamic':{'a':{'bits':8}}}",
    "{'quant_method':'awq','bits':4,'group_size':16,'version':'gemm'}",
    ("{'quant_method':'compressed-tensors','config_groups':{'a':{'weights':{'num_bits':4,"
     "'strategy':'group','group_size':16}},'b':{'weights':{'type':'float','strategy':'block',"
     "'block_structure':[2,32]}}}}"),
    "{'quant_method':'fp8','weight_block_size':[128,128]}",
    "{'quant_algo':'NVFP4','group_size':16}",
};
enum { CONFIGS = sizeof configs / sizeof *configs };

static void folder_configs(void **state) {
    (void)state;
    fuzz_sample samples[CONFIGS + 1] = {0};
    for (size_t i = 0; i < CONFIGS; i++) {
        const char *text = json_quotes(format_text("{'quantization_config':%s}", configs[i]));
        samples[i] = (fuzz_sample){text, strlen(text)};
    }
    static const char *const words[] = {"-1",   "0", "2147483647", "1e99", "NaN",
                                        "null", "[", "\\u0000",    NULL};
    const char *folder = put_model_folder(NULL, EVERY_FORMAT);
    folder_file config = {folder, put_text(folder, "config.json", "")};
    fuzz(&(fuzz_target){read_folder, &config, samples, words, 5000});
}

static void folder_indexes(void **state) {
    (void)state;
    static const fuzz_sample samples[] = {
        TEXT_SAMPLE("{\"weight_map\":{\"w.weight\":\"a\",\"w.weight_scale\":\"b\",\"x\":\"b\"}}"),
        {0}};
    static const char *const words[] = {"\"a\"", "\"b\"", "\"\"", "\"x\":", "null", ",", NULL};
    const char *folder = temp_folder();
    put_bytes(folder, "a", make_safetensors("w.weight I8 2x2; x F32 1"));
    put_bytes(folder, "b", make_safetensors("w.weight_scale F32 2; x F32 1"));
    folder_file index = {folder, put_text(folder, "model.safetensors.index.json", "")};
    fuzz(&(fuzz_target){read_folder, &index, samples, words, 5000});
}

/* A mutant of a shard's bytes rarely opens, so the shapes and types are drawn instead. */
static void folder_tensors(void **state) {
    (void)state;
    static const char *const types[] = {"I32", "U8", "I8", "F16", "F32", "I64", "F8_E4M3"};
    static const char *const shapes[] = {"-",     "0",     "2",     "32=1",    "0x4",
                                         "1x1",   "2x1",   "2x8",   "4x8",     "2=2,33",
                                         "2x2x2", "2x0x2", "2x4x8", "2x1x1x16"};
    uint64_t seed = 1;
    const char *folders[CONFIGS + 1];
    for (size_t i = 0; i <= CONFIGS; i++)
        folders[i] = put_model_folder(i < CONFIGS ? configs[i] : NULL, "");
    for (int round = 0; round < 1500; round++) {
        char tensors[2048], *end = tensors, name[64], type[16], shape[32];
        const char *at = EVERY_FORMAT ";";
        for (int used; sscanf(at, "%63s %15s %31[^;];%n", name, type, shape, &used) == 3;
             at += used) {
            const uint64_t change = random_below(&seed, 12);
            if (change != 0)
                end += sprintf(
                    end, "%s %s %s;", name,
                    change == 1 ? types[random_below(&seed, sizeof types / sizeof *types)] : type,
                    change == 2 ? shapes[random_below(&seed, sizeof shapes / sizeof *shapes)]
                                : shape);
        }
        const char *folder = folders[round % (CONFIGS + 1)];
        const file_bytes *shard = make_safetensors(tensors);
        overwrite_file(format_text("%s/model.safetensors", folder), shard->data, shard->size);
        assert_true(use_everything(folder));
    }
}

int main(void) {
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(huge_claims_cost_little_memory),
        cmocka_unit_test(npy_headers),
        cmocka_unit_test(safetensors_headers),
        cmocka_unit_test(whole_files),
        cmocka_unit_test(gguf_files),
        cmocka_unit_test(folder_configs),
        cmocka_unit_test(folder_indexes),
        cmocka_unit_test(folder_tensors),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
