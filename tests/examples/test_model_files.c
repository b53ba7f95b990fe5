/* What the files library makes of a model's settings and parts. test_llama.c checks the values. */
#include "support/harness.h"
#include "support/process.h"
#include "tiny_llama.h"

#include <lathe/files.h>
#include <math.h>

static lathe_checkpoint *open_tiny(tiny_variant variant) {
    lathe_checkpoint *checkpoint;
    assert_ok(lathe_checkpoint_open(tiny_llama_folder(variant), &checkpoint));
    return checkpoint;
}

static void settings_that_would_change_the_result_are_refused(void **state) {
    (void)state;
    enum { UNSUPPORTED = LATHE_ERROR_UNSUPPORTED, INVALID = LATHE_ERROR_INVALID };
    static const struct {
        tiny_variant variant;
        int status;
        const char *message;
    } cases[] = {
        {{.extra = "'model_type': 'gemma'"}, UNSUPPORTED, "\"model_type\" is gemma"},
        {{.extra = "'model_type': null"}, INVALID, "neither a model in GGUF"},
        {{.extra = "'hidden_act': 'gelu'"}, UNSUPPORTED, "\"hidden_act\" is gelu"},
        {{.extra = "'sliding_window': 128"}, UNSUPPORTED, "\"sliding_window\" is 128"},
        {{QWEN2, .extra = "'use_sliding_window': true"}, UNSUPPORTED, "use_sliding_window"},
        {{.extra = "'partial_rotary_factor': 0.5"}, UNSUPPORTED, "is 0.5"},
        {{.extra = "'rope_scaling': {'type': 'yarn'}"}, UNSUPPORTED, "rope_scaling.type\" is yarn"},
        {{.extra = "'rope_scaling': {'type': 'llama3'}"}, INVALID, "low_freq_factor"},
        {{QWEN3_MOE, .extra = "'mlp_only_layers': [0]"}, UNSUPPORTED, "mlp_only_layers"},
        {{QWEN3_MOE, .extra = "'decoder_sparse_step': 2"}, UNSUPPORTED, "decoder_sparse_step"},
        {{QWEN3_MOE, .extra = "'num_experts_per_tok': 4"}, INVALID, "4 of 3 experts"},
        {{.extra = "'head_dim': 4096"}, UNSUPPORTED, "heads have 4096 elements"},
        {{.extra = "'num_key_value_heads': 3"}, INVALID, "3 key-value heads"},
        {{.extra = "'num_attention_heads': 0"}, INVALID, "must be a positive number"},
        {{.extra = "'hidden_size': 'big'"}, INVALID, "\"hidden_size\" must be a positive number"},
        {{.extra = "'vocab_size': 1e12"}, INVALID, "up to 16777216"},
        {{.extra = "'tie_word_embeddings': 'yes'"}, INVALID, "must be true or false"},
        {{.extra = "'rope_parameters': {'rope_theta': 1e-300}"}, INVALID, "make frequency 2 inf"},
        {{LLAMA, GGUF, .extra = "llama.rope.scaling.type string yarn"}, UNSUPPORTED, "is yarn"},
        {{LLAMA, GGUF, .extra = "llama.rope.dimension_count u32 8"}, UNSUPPORTED, "only 16"},
        {{LLAMA, GGUF, .extra = "llama.expert_count u32 8"}, UNSUPPORTED, "llama.expert_count"},
    };
    for (size_t i = 0; i < sizeof cases / sizeof *cases; i++) {
        lathe_checkpoint *checkpoint = open_tiny(cases[i].variant);
        lathe_model_info info = {.struct_size = sizeof info};
        assert_fails(lathe_checkpoint_get_model(checkpoint, &info), (lathe_status)cases[i].status,
                     cases[i].message);
        lathe_checkpoint_release(checkpoint);
    }
}

static void a_flag_may_be_a_number(void **state) {
    (void)state;
    lathe_checkpoint *checkpoint = open_tiny((tiny_variant){.extra = "'tie_word_embeddings': 1"});
    lathe_model_info info = {.struct_size = sizeof info};
    assert_ok(lathe_checkpoint_get_model(checkpoint, &info));
    assert_true(info.tied);
    lathe_checkpoint_release(checkpoint);
}

static void linear_scaling_reads_alike_from_both_kinds_of_file(void **state) {
    (void)state;
    const tiny_variant variants[] = {
        {.extra = "'rope_scaling': {'type': 'linear', 'factor': 4}"},
        {LLAMA, GGUF,
         .extra = "llama.rope.scaling.type string linear; llama.rope.scaling.factor f32 4"}};
    for (int i = 0; i < 2; i++) {
        const char *folder = tiny_llama_folder(variants[i]);
        if (variants[i].storage == GGUF) /* as many repositories have one */
            put_text(folder, "config.json", "{\"model_type\": \"llama\"}");
        lathe_checkpoint *checkpoint;
        lathe_model_info info = {.struct_size = sizeof info};
        assert_ok(lathe_checkpoint_open(folder, &checkpoint));
        assert_ok(lathe_checkpoint_get_model(checkpoint, &info));
        assert_string_equal(info.architecture, "llama");
        assert_int_equal(info.rotary, i ? LATHE_ROTARY_ADJACENT : LATHE_ROTARY_HALVES);
        for (int pair = 0; pair < HEAD_SIZE / 2; pair++)
            assert_true(fabs(4 * info.frequencies[pair] / tiny_llama_frequency(pair, false) - 1) <
                        1e-6);
        lathe_checkpoint_release(checkpoint);
    }
}

static void parts_that_disagree_with_the_settings_are_refused(void **state) {
    lathe_stream *stream = ((const fixture *)*state)->stream;
    lathe_weights *weights;
    lathe_buffer *vector;
#define REFUSED(kind, block, parts, status, text)                                                  \
    assert_fails(                                                                                  \
        lathe_checkpoint_load_##kind(checkpoint, stream, block, parts, LATHE_F32, &(kind)),        \
        status, text)
    lathe_checkpoint *checkpoint =
        open_tiny((tiny_variant){.extra = "'hidden_size': 33, 'attention_bias': true"});
    REFUSED(weights, 0, LATHE_PART_OUTPUT, LATHE_ERROR_INVALID,
            "lm_head is [100, 32], but config.json makes it [100, 33]");
    REFUSED(vector, 1, LATHE_PART_MLP_NORM, LATHE_ERROR_INVALID, "is [32], but");
    REFUSED(vector, 1, LATHE_PART_Q, LATHE_ERROR_NOT_FOUND, "1.self_attn.q_proj.bias");
    lathe_checkpoint_release(checkpoint);

    checkpoint = open_tiny((tiny_variant){LLAMA, GGUF, .quantised_v = true});
    REFUSED(weights, 0, LATHE_PART_K | LATHE_PART_V, LATHE_ERROR_UNSUPPORTED, "attn_v (q8_0)");
    REFUSED(weights, BLOCKS, LATHE_PART_Q, LATHE_ERROR_INVALID, "block is 2");
    REFUSED(weights, 0, LATHE_PART_MLP_NORM, LATHE_ERROR_INVALID, "is a norm");
    REFUSED(weights, 0, LATHE_PART_ROUTER, LATHE_ERROR_NOT_FOUND, "ffn_gate_inp");
    REFUSED(vector, 0, 1 << 15, LATHE_ERROR_INVALID, "parts is 0x8000");
#undef REFUSED
    assert_ok(
        lathe_checkpoint_load_vector(checkpoint, stream, 0, LATHE_PART_Q_NORM, LATHE_F32, &vector));
    assert_null(vector);
    lathe_checkpoint_release(checkpoint);
}

int main(void) {
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(settings_that_would_change_the_result_are_refused),
        cmocka_unit_test(a_flag_may_be_a_number),
        cmocka_unit_test(linear_scaling_reads_alike_from_both_kinds_of_file),
        cmocka_unit_test(parts_that_disagree_with_the_settings_are_refused),
    };
    return RUN_ON_EVERY_DEVICE(tests);
}
