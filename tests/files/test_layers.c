/* Which layers a folder's tensors and quantisation config make. */
#include "samples.h"

#include <inttypes.h>
#include <string.h>

#define GPTQ(more) "{'quant_method': 'gptq', 'bits': 4, 'group_size': 32" more "}"
#define AWQ(more) "{'quant_method': 'awq', 'bits': 4, 'group_size': 32" more "}"
#define WEIGHTS(weights) "{'targets': ['Linear'], 'weights': {" weights "}}"
#define COMPRESSED_WITH(weights, more)                                                             \
    "{'quant_method': 'compressed-tensors', 'config_groups': {'a': " WEIGHTS(weights) "}" more "}"
#define COMPRESSED(weights) COMPRESSED_WITH(weights, "")
#define INT4 "'type': 'int', 'num_bits': 4, 'strategy': 'group', 'group_size': 32"
#define FP8 "{'quant_method': 'fp8'}"
#define FP8_BLOCKS "{'quant_method': 'fp8', 'weight_block_size': [128, 128]}"
#define MODELOPT(algorithm) "{'quant_method': 'modelopt', 'quant_algo': '" algorithm "'}"

/* N is 16 and K is 64, unless a case says otherwise. */
#define GPTQ_TENSORS "w.qweight I32 8x16; w.scales F16 2x16; w.qzeros I32 2x2"
#define AWQ_TENSORS "w.qweight I32 64x2; w.scales F16 2x16; w.qzeros I32 2x2"
#define PACKED_TENSORS                                                                             \
    "w.weight_packed I32 16x8; w.weight_scale BF16 16x2; w.weight_shape I64 2=16,64"
#define NVFP4_TENSORS "w.weight U8 16x32; w.weight_scale F8_E4M3 16x4; w.weight_scale_2 F32 -"

/* Each part by its first byte, which is its tensor's number. */
static const char *summary(const lathe_weights_desc *desc) {
    const char *text =
        format_text("%s %" PRId64 "x%" PRId64 "x%" PRId64, lathe_weights_format_name(desc->format),
                    desc->matrices, desc->n, desc->k);
    if (desc->dtype)
        text = format_text("%s %s", text, lathe_dtype_name(desc->dtype));
    if (desc->group || desc->group_rows > 1)
        text =
            format_text("%s by %" PRId64 "x%" PRId64, text, desc->group_rows ? desc->group_rows : 1,
                        desc->group ? desc->group : desc->k);
    const lathe_weights_tensor parts[] = {desc->values, desc->scales, desc->zeros,
                                          desc->group_index, desc->global_scale};
    for (size_t i = 0; i < 5; i++)
        if (parts[i].data)
            text = format_text("%s %c%d", text, "vszig"[i], *(const unsigned char *)parts[i].data);
    return format_text("%s%s%s", text, desc->flags & LATHE_WEIGHTS_GLOBAL_DIVIDES ? " divides" : "",
                       desc->flags & LATHE_WEIGHTS_INTERLEAVED ? " interleaved" : "");
}

static void expect_weights(const lathe_checkpoint *model, const char *name, int64_t expert,
                           const char *wanted) {
    lathe_weights_desc desc = {.struct_size = sizeof desc};
    assert_ok(lathe_checkpoint_describe_weights(model, layer_index(model, name), expert, &desc));
    assert_string_equal(summary(&desc), wanted);
    assert_ok(lathe_weights_check(&desc));
}

static void every_format_is_one_layer(void **state) {
    (void)state;
    static const char *const cases[][3] = {
        {NULL, "w.weight BF16 16x64; w.bias BF16 16", "dense 1x16x64 bf16 v1"},
        {GPTQ(""), GPTQ_TENSORS "; w.bias F16 16", "gptq 1x16x64 f16 by 1x32 v1 s2 z3"},
        {GPTQ(", 'checkpoint_format': 'gptq_v2'"), GPTQ_TENSORS,
         "gptq_v2 1x16x64 f16 by 1x32 v1 s2 z3"},
        {GPTQ(", 'desc_act': true"), GPTQ_TENSORS "; w.g_idx I32 64=1,0",
         "gptq 1x16x64 f16 by 1x32 v1 s2 z3 i1"},
        {GPTQ(", 'group_size': -1"),
         "w.qweight I32 8x16; w.scales F16 1x16; w.qzeros I32 1x2; w.g_idx I32 64=0",
         "gptq 1x16x64 f16 v1 s2 z3"},
        {GPTQ(", 'group_size': 48"), GPTQ_TENSORS, "gptq 1x16x64 f16 by 1x48 v1 s2 z3"},
        {GPTQ(", 'group_size': 16, 'dynamic': {'+:w': {'group_size': 32}}"), GPTQ_TENSORS,
         "gptq 1x16x64 f16 by 1x32 v1 s2 z3"},
        {AWQ(", 'version': 'GEMM'"), AWQ_TENSORS, "awq 1x16x64 f16 by 1x32 v1 s2 z3"},
        {NULL, AWQ_TENSORS, "awq 1x16x64 f16 by 1x32 v1 s2 z3"},
        {COMPRESSED(INT4), PACKED_TENSORS, "int4 1x16x64 bf16 by 1x32 v1 s2"},
        {NULL, PACKED_TENSORS, "int4 1x16x64 bf16 by 1x32 v1 s2"},
        {COMPRESSED(INT4 ", 'symmetric': false"),
         "w.weight_packed I32 9x7; w.weight_scale F32 9x2; w.weight_zero_point I32 2x2; "
         "w.weight_shape I64 2=9,50",
         "int4 1x9x50 f32 by 1x32 v1 s2 z3"},
        {COMPRESSED(INT4 ", 'num_bits': 8"),
         "w.weight_packed I32 16x16; w.weight_scale BF16 16x2; w.weight_shape I64 2=16,64",
         "int8_packed 1x16x64 bf16 by 1x32 v1 s2"},
        {"{'quant_method': 'compressed-tensors', 'config_groups': {'a': " WEIGHTS(
             "'type': 'float', 'strategy': 'channel'") ", 'b': " WEIGHTS(INT4) "}}",
         PACKED_TENSORS, "int4 1x16x64 bf16 by 1x32 v1 s2"},
        {COMPRESSED("'strategy': 'channel'"),
         "w.weight I8 16x64; w.weight_scale BF16 16x1; w.weight_zero_point I8 16x1=0; "
         "w.input_scale F32 1",
         "int8 1x16x64 bf16 v1 s2"},
        {COMPRESSED("'type': 'float', 'strategy': 'tensor'"),
         "w.weight F8_E4M3 16x64; w.weight_scale BF16 1", "fp8 1x16x64 bf16 by 16x64 v1 s2"},
        {COMPRESSED("'strategy': 'block', 'block_structure': [128, 128]"),
         "w.weight I8 130x144; w.weight_scale F16 2x2", "int8 1x130x144 f16 by 128x128 v1 s2"},
        {COMPRESSED_WITH(INT4, ", 'format': 'dense'"),
         "w.weight F16 16x64; w.weight_scale F16 16x2", "dense 1x16x64 f16 v1"},
        {FP8, "w.weight F8_E4M3 16x64; w.weight_scale F32 -", "fp8 1x16x64 f32 by 16x64 v1 s2"},
        {FP8, "w.weight F8_E4M3 16x64; w.weight_scale F32 16", "fp8 1x16x64 f32 v1 s2"},
        {FP8_BLOCKS, "w.weight F8_E4M3 130x144; w.weight_scale_inv F32 2x2",
         "fp8 1x130x144 f32 by 128x128 v1 s2"},
        {NULL, "w.weight F8_E4M3 130x144; w.weight_scale_inv F32 2x2",
         "fp8 1x130x144 f32 by 128x128 v1 s2"},
        {FP8_BLOCKS, "w F8_E4M3 2x16x144; w_scale_inv F32 2x1x2",
         "fp8 2x16x144 f32 by 16x128 v1 s2"},
        {MODELOPT("NVFP4"), NVFP4_TENSORS, "nvfp4 1x16x64 v1 s2 g3"},
        {COMPRESSED("'type': 'float', 'num_bits': 4, 'strategy': 'tensor_group', 'group_size': 16"),
         "w.weight_packed U8 16x32; w.weight_scale F8_E4M3 16x4; w.weight_global_scale F32 1",
         "nvfp4 1x16x64 v1 s2 g3 divides"},
        {COMPRESSED(INT4 ", 'type': 'float'"), "w.weight_packed U8 16x32; w.weight_scale U8 16x2",
         "mxfp4 1x16x64 v1 s2"},
        {"{'quant_method': 'mxfp4'}", "w_blocks U8 3x16x2x16; w_scales U8 3x16x2; w_bias BF16 3x16",
         "mxfp4 3x16x64 v1 s2"},
        {NULL, "w.blocks U8 3x16x2x16; w.scales U8 3x16x2", "mxfp4 3x16x64 v1 s2"},
    };
    for (size_t i = 0; i < sizeof cases / sizeof *cases; i++) {
        lathe_checkpoint *model = open_checkpoint(put_model_folder(cases[i][0], cases[i][1]));
        expect_weights(model, "w", LATHE_WHOLE_LAYER, cases[i][2]);
        assert_int_equal(lathe_checkpoint_layer_count(model), 1);
        lathe_checkpoint_release(model);
    }
}

static void expect_refusals(const char *const (*cases)[3], size_t count, lathe_status status) {
    for (size_t i = 0; i < count; i++) {
        lathe_checkpoint *model = open_checkpoint(
            put_model_folder(cases[i][0], format_text("head.weight F16 2x4; %s", cases[i][1])));
        lathe_weights_desc desc = {.struct_size = sizeof desc};
        assert_int_equal(lathe_checkpoint_layer_count(model), 2);
        assert_fails(lathe_checkpoint_describe_weights(model, 1, LATHE_WHOLE_LAYER, &desc), status,
                     cases[i][2]);
        assert_contains(lathe_last_error(), "layer \"w");
        assert_contains(layer_at(model, 1).problem, cases[i][2]);
        expect_weights(model, "head", LATHE_WHOLE_LAYER, "dense 1x2x4 f16 v1");
        lathe_checkpoint_release(model);
    }
}

static void disagreements_are_refused_by_name(void **state) {
    (void)state;
    static const char *const cases[][3] = {
        {GPTQ(", 'group_size': 16"), GPTQ_TENSORS,
         "w.scales is [2, 16], but the quantisation config and the shape 16x64 make it [4, 16]"},
        {GPTQ(", 'bits': 8"), GPTQ_TENSORS, "w.scales is [2, 16]"},
        {GPTQ(", 'bits': 'four'"), GPTQ_TENSORS, "\"bits\" in the quantisation config"},
        {GPTQ(", 'group_size': 0"), GPTQ_TENSORS, "\"group_size\" in the quantisation config"},
        {GPTQ(""), "w.qweight I32 8x16; w.scales F16 2x16; w.qzeros I32 2x3", "w.qzeros is [2, 3]"},
        {GPTQ(""), "w.qweight I32 8x16; w.qzeros I32 2x2", "comes without its scales"},
        {GPTQ(""), "w.qweight I32 8x16; w.scales F16 2x16", "comes without its zero points"},
        {GPTQ(""), "w.qweight F32 8x16; w.scales F16 2x16", "w.qweight has type f32"},
        {GPTQ(""), "w.scales F16 2x16", "values are missing"},
        {GPTQ(", 'desc_act': true"), GPTQ_TENSORS, "without its group index"},
        {GPTQ(""), GPTQ_TENSORS "; w.g_idx I32 64=0,2", "w.g_idx names group 2"},
        {GPTQ(""), GPTQ_TENSORS "; w.g_idx I32 64=-1", "w.g_idx names group -1"},
        {GPTQ(""), GPTQ_TENSORS "; w.g_idx I32 32=0", "w.g_idx is [32]"},
        {GPTQ(", 'sym': true"), GPTQ_TENSORS "=0x88888888", "the zero points of gptq_v2"},
        {GPTQ(""), AWQ_TENSORS, "w.scales is [2, 16]"},
        {AWQ(""), GPTQ_TENSORS, "w.scales is [2, 16]"},
        {NULL, GPTQ_TENSORS, "no quantisation config"},
        {FP8, GPTQ_TENSORS, "belongs to GPTQ or AWQ, but the quantisation config is fp8"},
        {FP8, "w.weight I8 16x64; w.weight_scale F32 -", "8-bit integers, but"},
        {FP8, "w.weight F8_E4M3 16x64", "without its scales"},
        {FP8, "w.weight BF16 16x64; w.weight_scale F32 -", "is not quantised, and yet"},
        {FP8_BLOCKS, "w.weight F8_E4M3 130x144; w.weight_scale_inv F32 1x1", "make it [2, 2]"},
        {COMPRESSED(INT4 ", 'symmetric': false"), PACKED_TENSORS, "without its zero points"},
        {COMPRESSED(INT4), PACKED_TENSORS "; w.weight_zero_point I32 2x2", "config is symmetric"},
        {COMPRESSED(INT4), PACKED_TENSORS "0", "w.weight_packed is [16, 8]"},
        {COMPRESSED(INT4), "w.weight_packed I32 16x8; w.weight_shape I64 2=-1", "N and K must be"},
        {MODELOPT("NVFP4"), "w.weight U8 16x32; w.weight_scale F8_E4M3 16x4", "its global scale"},
        {MODELOPT("FP8"), NVFP4_TENSORS, "holds 4-bit floats"},
        {NULL, "w_blocks U8 3x16x2x16; w_scales U8 2x16x2", "w_scales is [2, 16, 2]"},
    };
    expect_refusals(cases, sizeof cases / sizeof *cases, LATHE_ERROR_INVALID);
}

static void other_formats_are_refused_by_name(void **state) {
    (void)state;
    static const char *const cases[][3] = {
        {"{'quant_method': 'bitsandbytes'}", "w.weight U8 512x1; w.weight.absmax F32 16",
         "\"bitsandbytes\""},
        {NULL, "w.weight BF16 256x1; w.weight.absmax F32 16", "w.weight.absmax"},
        {"{'quant_method': 'aqlm'}", "w.codebooks F16 2x8", "\"aqlm\""},
        {NULL, "w.weight U32 16x8; w.scales F16 16x1; w.biases F16 16x1", "w.biases"},
        {GPTQ(", 'checkpoint_format': 'marlin'"), GPTQ_TENSORS, "\"marlin\" layout"},
        {GPTQ(", 'bits': 8"), "w.qweight I32 16x16; w.scales F16 2x16; w.qzeros I32 2x4", "8-bit"},
        {GPTQ(", 'group_size': 40"), GPTQ_TENSORS, "groups of 40"},
        {AWQ(", 'version': 'gemv'"), AWQ_TENSORS, "\"gemv\" layout"},
        {MODELOPT("W4A16_AWQ"), NVFP4_TENSORS, "W4A16_AWQ"},
        {MODELOPT("NVFP4_AWQ"), NVFP4_TENSORS "; w.pre_quant_scale F16 64", "w.pre_quant_scale"},
        {FP8, "w.weight F8_E5M2 16x64; w.weight_scale F32 -", "f8_e5m2"},
        {NULL, "w.weight F8_E4M3 16x64; w.weight_scale U8 16x2", "MXFP8"},
        {NULL, "w.weight I8 16x64; w.weight_scale F32 16; w.weight_zero_point I8 16",
         "no zero points"},
        {COMPRESSED_WITH(INT4, ", 'sparsity_config': {'format': 'sparse-24-bitmask'}"),
         PACKED_TENSORS, "sparse-24-bitmask"},
        {COMPRESSED_WITH(
             INT4,
             ", 'transform_config': {'config_groups': {'r': {'apply': [{'location': 'input'}]}}}"),
         PACKED_TENSORS, "transforms the activations"},
    };
    expect_refusals(cases, sizeof cases / sizeof *cases, LATHE_ERROR_UNSUPPORTED);
}

static void a_config_is_found_wherever_tools_put_it(void **state) {
    (void)state;
    static const char *const cases[][4] = {
        {"quantize_config.json", "{'bits': 4, 'group_size': 48}", GPTQ_TENSORS,
         "gptq 1x16x64 f16 by 1x48 v1 s2 z3"},
        {"quant_config.json", "{'w_bit': 4, 'q_group_size': 48}", AWQ_TENSORS,
         "awq 1x16x64 f16 by 1x48 v1 s2 z3"},
        {"config.json", "{'text_config': {'quantization_config': " GPTQ("") "}}", GPTQ_TENSORS,
         "gptq 1x16x64 f16 by 1x32 v1 s2 z3"},
        {"hf_quant_config.json", "{'quantization': {'quant_algo': 'NVFP4'}}", NVFP4_TENSORS,
         "nvfp4 1x16x64 v1 s2 g3"},
    };
    for (size_t i = 0; i < sizeof cases / sizeof *cases; i++) {
        const char *folder = put_model_folder(NULL, cases[i][2]);
        put_text(folder, cases[i][0], json_quotes(cases[i][1]));
        /* A file that is opened alone uses the config beside it. */
        lathe_checkpoint *model = open_checkpoint(format_text("%s/model.safetensors", folder));
        expect_weights(model, "w.weight", LATHE_WHOLE_LAYER, cases[i][3]);
        lathe_checkpoint_release(model);
    }
}

static void a_layer_has_its_true_shape_and_bits(void **state) {
    (void)state;
    lathe_checkpoint *model =
        open_checkpoint(put_model_folder(GPTQ(""), GPTQ_TENSORS "; w.bias F16 16"));
    const lathe_layer_info layer = layer_at(model, 0);
    assert_string_equal(layer.format, "gptq");
    assert_true(layer.n == 16 && layer.k == 64 && layer.experts == 0 && layer.quantised);
    assert_int_equal(layer.size, 512 + 64 + 16);
    assert_true(layer.bits_per_weight == 4 + 20.0 / 32);
    size_t index;
    assert_fails(lathe_checkpoint_find_layer(model, "W", &index), LATHE_ERROR_NOT_FOUND,
                 "are:\n  w");
    lathe_checkpoint_release(model);
}

static void a_bank_gives_each_expert(void **state) {
    (void)state;
    lathe_checkpoint *model = open_checkpoint(put_model_folder(
        NULL, "gate_up_proj_blocks U8 2x2x1x16; gate_up_proj_scales U8 2x2x1=5,6,7,8;"
              "experts.1.up.weight F16 2x4; experts.0.up.weight F16 2x4;"
              "experts.0.down.weight F16 4x2; experts.2.down.weight F16 4x2"));
    expect_weights(model, "gate_up_proj", 1, "mxfp4 1x2x32 v1 s7 interleaved");
    expect_weights(model, "experts.up", 0, "dense 1x2x4 f16 v4");
    expect_weights(model, "experts.up", 1, "dense 1x2x4 f16 v3");
    const size_t bank = layer_index(model, "experts.up");
    assert_int_equal(layer_at(model, bank).size, 32);
    assert_string_equal(layer_at(model, layer_index(model, "experts.1.up")).bank, "experts.up");
    lathe_weights_desc desc = {.struct_size = sizeof desc};
    assert_fails(lathe_checkpoint_describe_weights(model, bank, 2, &desc), LATHE_ERROR_INVALID,
                 "no expert 2");
    assert_fails(lathe_checkpoint_describe_weights(model, bank, LATHE_WHOLE_LAYER, &desc),
                 LATHE_ERROR_UNSUPPORTED, "stored apart");
    size_t index;
    assert_fails(lathe_checkpoint_find_layer(model, "experts.down", &index), LATHE_ERROR_NOT_FOUND,
                 "");
    lathe_checkpoint_release(model);
}

static void transposed_layers_are_told_apart(void **state) {
    (void)state;
    /* The width is 6, and an expert's inner size too. */
    const char *folder = put_model_folder(
        NULL, "a.experts.gate_up_proj F32 2x12x6; a.experts.down_proj F32 2x6x6;"
              "b.experts.gate_up_proj F32 2x6x12; b.experts.down_proj F32 2x6x6;"
              "c.experts.down_proj F32 2x6x6; mlp.c_fc.weight F32 6x24; conv.weight F32 2x2x3");
    put_text(folder, "config.json", "{\"model_type\": \"gpt2\"}");
    lathe_checkpoint *model = open_checkpoint(folder);
    assert_int_equal(lathe_checkpoint_layer_count(model), 6);
    for (size_t i = 0; i < 4; i++) {
        assert_int_equal(layer_at(model, i).layout, i < 2 ? LATHE_LAYOUT_NK : LATHE_LAYOUT_KN);
        assert_int_equal(layer_at(model, i).n, i % 2 ? 6 : 12);
    }
    assert_contains(layer_at(model, 4).problem, "one is missing");
    assert_int_equal(layer_at(model, 5).n, 24);
    lathe_weights_desc desc = {.struct_size = sizeof desc};
    assert_fails(lathe_checkpoint_describe_weights(model, 5, LATHE_WHOLE_LAYER, &desc),
                 LATHE_ERROR_UNSUPPORTED, "stored as [K,N]");
    lathe_checkpoint_release(model);
}

static void weights_are_made_from_a_layer(void **state) {
    const fixture *on = *state;
    /* Row k of each word holds the code k, and the zero point 3 is stored as 2. */
    lathe_checkpoint *model = open_checkpoint(put_model_folder(
        GPTQ(""),
        "w.qweight I32 8x16=0x76543210; w.scales F32 2x16=0.5; w.qzeros I32 2x2=0x22222222"));
    lathe_weights_desc desc = {.struct_size = sizeof desc};
    assert_ok(lathe_checkpoint_describe_weights(model, 0, LATHE_WHOLE_LAYER, &desc));
    lathe_weights *weights;
    assert_ok(lathe_weights_create(on->stream, &desc, &weights));
    lathe_checkpoint_release(model);

    float values[16 * 64];
    lathe_buffer *buffer;
    assert_ok(lathe_buffer_create(on->stream, LATHE_BUFFER_DESC(.size = sizeof values), &buffer));
    assert_ok(lathe_weights_expand(weights, on->stream, LATHE_EXPAND_ARGS(.to = buffer)));
    assert_ok(lathe_buffer_read(on->stream, buffer, 0, values, sizeof values));
    for (int i = 0; i < 16 * 64; i++)
        assert_true(values[i] == (float)(i % 8 - 3) / 2);
    lathe_buffer_release(buffer);
    lathe_weights_release(weights);
}

int main(void) {
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(every_format_is_one_layer),
        cmocka_unit_test(disagreements_are_refused_by_name),
        cmocka_unit_test(other_formats_are_refused_by_name),
        cmocka_unit_test(a_config_is_found_wherever_tools_put_it),
        cmocka_unit_test(a_layer_has_its_true_shape_and_bits),
        cmocka_unit_test(a_bank_gives_each_expert),
        cmocka_unit_test(transposed_layers_are_told_apart),
    };
    const struct CMUnitTest on_a_device[] = {cmocka_unit_test(weights_are_made_from_a_layer)};
    const int failures = cmocka_run_group_tests(tests, NULL, NULL);
    return RUN_ON_EVERY_DEVICE(on_a_device) || failures;
}
