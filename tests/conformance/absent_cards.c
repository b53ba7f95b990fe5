#include "conformance/absent_cards.h"

#include "base/util.h"
#include "support/process.h"

#include <string.h>

const uint32_t absent_capabilities[ABSENT_CARDS] = {75, 80, 86, 89, 90, 100, 120};

lathe_device_info absent_card(uint32_t capability) {
    static const uint32_t units[ABSENT_CARDS] = {40, 108, 82, 128, 132, 148, 170};
    static const uint64_t shared_kib[ABSENT_CARDS] = {64, 163, 99, 99, 227, 227, 99};
    size_t i = 0;
    while (i + 1 < ABSENT_CARDS && absent_capabilities[i] != capability)
        i++;
    assert_int_equal(absent_capabilities[i], capability);
    return (lathe_device_info){.struct_size = sizeof(lathe_device_info),
                               .selector = "cuda:0",
                               .name = "an absent card",
                               .backend = LATHE_BACKEND_CUDA,
                               .vendor = LATHE_VENDOR_NVIDIA,
                               .kind = LATHE_KIND_GPU,
                               .compute_units = units[i],
                               .compute_capability = capability,
                               .max_block_size = 1024,
                               .float_lanes = 1,
                               .cache_bytes = 32 << 20,
                               .max_shared_bytes = shared_kib[i] << 10};
}

static const char *target_of(const lathe_device_info *card) {
    return format_text("sm_%u", card->compute_capability);
}

void require_compiler_for(const lathe_device_info *card) {
    lathe_program *probe;
    if (lathe_program_compile(
            LATHE_PROGRAM_DESC(.source = "__global__ void k() {}", .target = target_of(card)),
            &probe, NULL) != LATHE_OK)
        skip_because("%s", lathe_last_error());
    lathe_program_release(probe);
}

typedef struct compiler {
    source_sink sink;
    const plan_task *task;
    uint64_t most_stack;
} compiler;

static lathe_status compile(source_sink *sink, const plan_source *given) {
    compiler *all = CONTAINER_OF(sink, compiler, sink);
    plan_source source = *given;
    source.target = source.target ? source.target : target_of(all->task->device);
    lathe_program *program;
    lathe_kernel *kernel;
    lathe_build_log *log;
    if (source_build(&source, all->task, NULL, &program, &kernel, &log) != LATHE_OK)
        fail_msg("%s for %s: %s", source.path, source.target, lathe_last_error());
    /* The assembler numbers from C7500 its notes of serialised wgmma and ignored setmaxnreg. */
    if (strstr(lathe_build_log_info(log), "(C75"))
        fail_msg("%s for %s: %s", source.path, source.target, lathe_build_log_info(log));
    lathe_kernel_info info = {.struct_size = sizeof info};
    assert_ok(lathe_kernel_get_info(kernel, &info));
    print_message("%s for %s: %u registers, %u bytes of stack\n", source.path, source.target,
                  info.registers, (unsigned)info.private_bytes);
    all->most_stack = MAX(all->most_stack, info.private_bytes);
    lathe_build_log_release(log);
    lathe_program_release(program);
    return LATHE_OK;
}

uint64_t compile_choice(const plan_choice *choice, const plan_task *task) {
    compiler all = {{compile}, task, 0};
    assert_ok(choice->family->sources(task, choice->settings.values, &all.sink));
    return all.most_stack;
}

uint64_t compile_prologue(const prologue_spec *prologue, const plan_task *task) {
    compiler all = {{compile}, task, 0};
    assert_ok(prologue->source(task, &all.sink));
    return all.most_stack;
}
