/* What each family's settings mean, at its present revision. Stored tuning results and users' pins
 * rely on it. The launches are drawn on a pretend machine, which has a device for every family. */
#include "base/util.h"
#include "ops/matmul/plan.h"
#include "ops/operators.h"
#include "reliability/child.h"
#include "reliability/fake/machine.h"
#include "support/process.h"
#include "weights/weights.h"

#include <string.h>

/* Settings that are appended later, and other defines, need no change here. */
typedef struct meaning {
    const char *device, *kernel;
    uint32_t revision;
    const char *named;   /* the same settings by name */
    const char *defines; /* that carry them into the source */
    const char *launch;  /* for M, N and K below */
} meaning;

enum { M = 32, N = 1024, K = 2048 };

static const meaning meanings[] = {
    {"cuda:0", "hopper-decode:16,3,6,2,24,8,1", 1,
     "tile_n=16 stages=3 warps=6 split_k=2 launch_lead=24 prefetch=8 window=1",
     "ROWS=16 STAGES=3 WARPS=6 SPLIT=2 LEAD=24 AHEAD=8 WINDOW=1", "grid 128, block 224, cluster 2"},
    {"cuda:0", "hopper-wgmma:64,96,5,1,2,4,3", 1,
     "tile_m=64 tile_n=96 stages=5 cluster_m=1 cluster_n=2 split_k=4 prefetch=3 transposed=0",
     "TILE_M=64 TILE_N=96 STAGES=5 CLUSTER_M=1 CLUSTER_N=2 SPLIT=4 AHEAD=3 TRANSPOSED=0",
     "grid 48, block 160, cluster 8"},
    {"cuda:0", "hopper-wgmma:40,128,6,2,4,1,0,1", 1,
     "tile_m=40 tile_n=128 stages=6 cluster_m=2 cluster_n=4 split_k=1 prefetch=0 transposed=1",
     "TILE_M=40 TILE_N=128 STAGES=6 CLUSTER_M=2 CLUSTER_N=4 SPLIT=1 AHEAD=0 TRANSPOSED=1",
     "grid 16, block 288, cluster 8"},
    {"cuda:0", "hopper-wgmma:64,96,5,1,1,2,3,0,4", 1,
     "tile_m=64 tile_n=96 stages=5 cluster_m=1 cluster_n=1 split_k=2 prefetch=3 transposed=0 "
     "global_split_k=4 straddle=0",
     "SPLIT=2 PARTS=4 STRADDLE=0", "grid 22x4, block 160, cluster 2"},
    {"cuda:0", "hopper-quant-decode:32,4,8,128,2,6,3,2,1", 1,
     "tile_n=32 stages=4 warps=8 warp_k=128 split_k=2 launch_lead=6 prefetch=3 window=2 spread=1 "
     "stage_strips=1",
     "STRIPS=2 STAGES=4 WARPS=8 PIECES=2 SPLIT=2 LEAD=6 AHEAD=3 WINDOW=2",
     "grid 128, block 288, cluster 2"},
    {"cuda:0", "hopper-quant-groups:8,4,3,2", 1, "tile_m=8 warps=4 stages=3 blocks_per_sm=2",
     "M_ROWS=8 WARPS=4 STAGES=3 BLOCKS_PER_SM=2", "grid 64, block 160"},
    {"cuda:0", "hopper-fp8:32,128,5,1,2,4,3,1,2", 1,
     "tile_m=32 tile_n=128 stages=5 cluster_m=1 cluster_n=2 split_k=4 prefetch=3 transposed=1 "
     "global_split_k=2",
     "TILE_M=32 TILE_N=128 STAGES=5 CLUSTER_M=1 CLUSTER_N=2 SPLIT=4 AHEAD=3 TRANSPOSED=1 PARTS=2",
     ""},
    {"cuda:0", "cublaslt:0,1", 1, "rank=0 rerank=1", "", ""},
    {"cuda:0", "cublaslt:0", 1, "rank=0", "", ""},
    {"cuda:0", "ampere-mma:16,32,128,3,1,2,4", 1,
     "tile_m=16 tile_n=32 tile_k=128 stages=3 warps_m=1 warps_n=2 warps_k=4",
     "TILE_M=16 TILE_N=32 TILE_K=128 STAGES=3 WARPS_M=1 WARPS_N=2 WARPS_K=4", "grid 64, block 256"},
    {"cuda:0", "ampere-mma:8,64,256,2,1,2,4,3,5,1", 1,
     "tile_m=8 tile_n=64 tile_k=256 stages=2 warps_m=1 warps_n=2 warps_k=4 global_split_k=3 "
     "launch_lead=5 blocks_per_sm=1",
     "PARTS=3 LEAD=5 BLOCKS_PER_SM=1", "grid 64x3, block 256"},
    {"cuda:0", "cuda-general:64,128", 1, "tile_m=64 tile_n=128", "TILE_M=64 TILE_N=128",
     "grid 8, block 256"},
    {"opencl:1", "opencl-cpu:8,4,3,16,5,128", 1,
     "lanes=8 tile_m=4 tile_vectors=3 block_m=16 block_panels=5 block_k=128",
     "LANES=8 TILE_M=4 TILE_N=3 BLOCK_M=16 BLOCK_PANELS=5 BLOCK_K=128", "grid 2x69, block 1"},
    {"opencl:0", "opencl-decode:8,32,4,3,2,1", 1,
     "tile_m=8 lanes=32 teams=4 team_n=3 quads=2 prefetch=1",
     "TILE_M=8 LANES=32 TEAMS=4 EACH=3 QUADS=2 DEPTH=1", "grid 344, block 128"},
    {"opencl:0", "opencl-tiled:32,64,16,4,8", 1,
     "tile_m=32 tile_n=64 tile_k=16 thread_m=4 thread_n=8",
     "TILE_M=32 TILE_N=64 TILE_K=16 EACH_M=4 EACH_N=8", "grid 16, block 64"},
    {"cuda:0", "cuda-packed-fma:8,2,4", 1, "tile_m=8 shares=2 strips=4",
     "TILE_M=8 SHARES=2 STRIPS=4", "grid 64, block 64"},
    {"opencl:0", "opencl-packed-fma:8,2,4", 1, "tile_m=8 shares=2 strips=4",
     "TILE_M=8 SHARES=2 STRIPS=4", "grid 64, block 64"},
    {"opencl:1", "opencl-packed-cpu:4,8,256", 1, "tile_m=4 block_strips=8 block_k=256",
     "TILE_M=4 BLOCK_STRIPS=8 BLOCK_K=256", "grid 8x8, block 1"},
};

/* The other operators' settings, by name alone. */
static const meaning other_meanings[] = {
    {.kernel = "mma-decode:4,3,2,7,5,6",
     .revision = 1,
     .named = "warps=4 stages=3 cluster=2 blocks=7 prefetch=5 launch_lead=6"},
    {.kernel = "hopper-prefill:3,96,4,2,1,5",
     .revision = 1,
     .named = "warpgroups=3 keys=96 k_stages=4 v_stages=2 q_stages=1 parts=5"},
    {.kernel = "mma-prefill:8,1,2,3",
     .revision = 1,
     .named = "warps=8 row_tiles=1 key_tiles=2 stages=3"},
    {.kernel = "cuda-attention:64,3", .revision = 1, .named = "threads=64 parts=3"},
    {.kernel = "opencl-attention:64,3", .revision = 1, .named = "threads=64 parts=3"},
    {.kernel = "hopper-experts:132,12,1,2,7",
     .revision = 1,
     .named = "blocks=132 warps=12 up_stages=1 down_stages=2 launch_lead=7"},
    {.kernel = "cuda-routed:1,0", .revision = 1, .named = "fused=1 large_blocks=0"},
    {.kernel = "opencl-routed:1,0", .revision = 1, .named = "fused=1 large_blocks=0"},
    {.kernel = "cuda-norm:64", .revision = 1, .named = "threads=64"},
    {.kernel = "opencl-norm:64", .revision = 1, .named = "threads=64"},
    {.kernel = "cuda-sample:64,2", .revision = 1, .named = "threads=64 blocks=2"},
    {.kernel = "opencl-sample:64", .revision = 1, .named = "threads=64"},
};

static void expect_meaning(const meaning *it, const char *found, const char *wanted) {
    if (!strstr(found, wanted))
        fail_msg(
            "%s no longer gives \"%s\", but:%s\nIf its settings mean something else now, raise "
            "its family's revision. Then correct this record.",
            it->kernel, wanted, found);
}

typedef struct define_list {
    source_sink sink;
    const char *words;
} define_list;

static lathe_status list_defines(source_sink *sink, const plan_source *source) {
    define_list *all = CONTAINER_OF(sink, define_list, sink);
    for (const source_define *it = source->defines; it && it->name; it++)
        all->words = format_text("%s%s=%lld ", all->words, it->name, (long long)it->value);
    return LATHE_OK;
}

static void check_names(const meaning *it) {
    const char *named = " ";
    lathe_setting_info info = {.struct_size = sizeof info};
    for (size_t i = 0; lathe_setting_get_info(it->kernel, i, &info) == LATHE_OK; i++)
        named = format_text("%s%s=%d ", named, info.name, info.value);
    expect_meaning(it, format_text(" [%s", named), format_text("[ %s ", it->named));
}

static void check_defines(const meaning *it, const plan_kernel *kernel) {
    define_list all = {{list_defines}, " "};
    if (kernel->family->sources)
        assert_ok(kernel->family->sources(&kernel->task, kernel->settings.values, &all.sink));
    for (const char *word = it->defines; *word; word += strspn(word, " ")) {
        const int length = (int)strcspn(word, " ");
        expect_meaning(it, all.words, format_text(" %.*s ", length, word));
        word += length;
    }
}

static void check_launch(const meaning *it, const plan_kernel *kernel) {
    lathe_stream *stream;
    lathe_buffer *buffer;
    op_memory memory;
    assert_ok(lathe_stream_create(kernel->resource.device, NULL, &stream));
    assert_ok(lathe_buffer_create(stream, LATHE_BUFFER_DESC(.size = N * K * 2), &buffer));
    assert_ok(lathe_buffer_native(buffer, &memory.handle, &memory.offset));
    const matmul_call call = {
        .a = memory, .b = memory, .c = memory, .workspace = memory, .m = kernel->task.band.max_m};
    static encoding out;
    memset(&out, 0, sizeof out);
    assert_ok(kernel->family->encode(kernel, &call, &out));
    const op_launch *launch = &out.ops->launch;
    const char *drawn = format_text(
        " grid %u%s, block %u%s.", launch->grid[0],
        launch->grid[1] > 1 ? format_text("x%u", launch->grid[1]) : "", launch->block[0],
        launch->cluster[0] ? format_text(", cluster %u", launch->cluster[0]) : "");
    expect_meaning(it, drawn, format_text(" %s.", it->launch));
    lathe_buffer_release(buffer);
    lathe_stream_release(stream);
}

/* On int8 weights, if the family takes no plain matrix, and then for half of M if need be. */
static plan_kernel *build(const meaning *it, lathe_device *device) {
    matmul_problem problem;
    plan_request request;
    assert_ok(matmul_read_request(
        device,
        LATHE_MATMUL_DESC(.m = M, .n = N, .k = K, .dtype = LATHE_BF16, .kernel = it->kernel),
        matmul_families, &problem, &request));
    const plan_choice choice = {request.pin.family, request.pin.settings.settings};
    if (family_check(choice.family, &request.task) != LATHE_OK)
        problem.form = (weights_form){.codes = CODES_INT8,
                                      .bits = 8,
                                      .group = 256,
                                      .row_scales = 1,
                                      .order = weights_order(device)};
    if (strcmp(choice.family->name, "hopper-fp8") == 0)
        problem.form.codes = CODES_E4M3, problem.a_scales = A_SCALES_ROW, problem.gather_lda = K;
    if (strcmp(choice.family->name, "hopper-quant-groups") == 0)
        problem.batch = 2;
    if (family_check(choice.family, &request.task) != LATHE_OK)
        request.task.band = (plan_band){M / 2, M / 2};
    char name[CHOICE_NAME_SIZE];
    choice_format(&choice, name);
    assert_string_equal(name, it->kernel);
    plan_kernel *kernel;
    assert_ok(kernel_create(choice.family, &choice.settings, &request.task, device, &kernel));
    return kernel;
}

static void settings_mean_what_they_did(void) {
    fake_machine machine = fake_workstation();
    machine.opencl[1] = (fake_card){.name = "Fake CPU", .cpu = true};
    fake_install(&machine);
    for (const meaning *it = meanings; it < meanings + COUNT_OF(meanings); it++) {
        lathe_device *device;
        assert_ok(lathe_device_open(it->device, &device));
        plan_kernel *kernel = build(it, device);
        check_defines(it, kernel);
        if (*it->launch)
            check_launch(it, kernel);
        resource_release(&kernel->resource);
        lathe_device_release(device);
    }
}

/* Returns how many of the records are the family's. */
static size_t check_revisions(const plan_family *family, const meaning *records, size_t count) {
    const plan_family *const only[] = {family, NULL};
    size_t found = 0;
    for (const meaning *it = records; it < records + count; it++) {
        if (!family_find(only, LATHE_BACKEND_ANY, it->kernel))
            continue;
        if (family->revision != it->revision)
            fail_msg("%s has a new revision; record what its settings mean now", it->kernel);
        found++;
    }
    return found;
}

static void every_family_is_recorded_with_its_names(void **state) {
    (void)state;
    for (size_t i = 0; i < COUNT_OF(meanings); i++)
        check_names(&meanings[i]);
    for (size_t i = 0; i < COUNT_OF(other_meanings); i++)
        check_names(&other_meanings[i]);
    for (const operator_spec *const *spec = operators; *spec; spec++)
        for (const plan_family *const *family = (*spec)->families; *family; family++)
            if (!check_revisions(*family, meanings, COUNT_OF(meanings)) &&
                !check_revisions(*family, other_meanings, COUNT_OF(other_meanings)))
                fail_msg("record what the settings of %s mean", (*family)->name);
}

int main(void) {
    const struct CMUnitTest tests[] = {CHILD_TEST(settings_mean_what_they_did),
                                       cmocka_unit_test(every_family_is_recorded_with_its_names)};
    return cmocka_run_group_tests(tests, NULL, NULL);
}
