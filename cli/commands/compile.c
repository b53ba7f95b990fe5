#include "support/build_options.h"

#include <inttypes.h>
#include <string.h>

typedef struct settings {
    build_settings build;
    const char *output;
    bool raw, json;
} settings;

typedef struct compilation {
    const settings *wanted;
    const char *path;
    lathe_program_desc desc;
    device_context context; /* zeroed with --arch */
    lathe_program *program;
    lathe_build_log *log;
} compilation;

static const choice raw_extensions[] = {{".cubin", LATHE_FORMAT_CUBIN},
                                        {".ptx", LATHE_FORMAT_PTX},
                                        {".fatbin", LATHE_FORMAT_FATBIN},
                                        {0}};

static int write_output(const compilation *work) {
    const char *path = work->wanted->output, *extension = strrchr(path, '.');
    int named = LATHE_FORMAT_AUTO;
    const bool is_named = extension && parse_choice(extension, raw_extensions, &named);
    const void *data;
    size_t size;
    lathe_format format = LATHE_FORMAT_EXPORTED;
    CHECK_LATHE(is_named || work->wanted->raw
                    ? lathe_program_binary(work->program, &data, &size, &format)
                    : lathe_program_export(work->program, &data, &size));
    if (is_named && named != (int)format)
        return fail("cannot write %s: the program's format is %s; --arch sm_90 gives a cubin, and "
                    "--arch compute_90 gives PTX",
                    path, lathe_format_name(format));
    return atomic_file_write(path, data, size) ? EXIT_OK : fail_file();
}

static int describe_kernel(lathe_program *program, size_t index, lathe_kernel_info *info) {
    lathe_kernel *kernel;
    *info = (lathe_kernel_info){.struct_size = sizeof *info};
    CHECK_LATHE(lathe_program_kernel(program, lathe_program_kernel_name(program, index), &kernel));
    CHECK_LATHE(lathe_kernel_get_info(kernel, info));
    return EXIT_OK;
}

static void print_figure(int width, bool known, uint64_t value) {
    if (known)
        printf("  %*" PRIu64, width, value);
    else
        printf("  %*s", width, "-");
}

static int print_text(const compilation *work) {
    const char *info_log = lathe_build_log_info(work->log);
    printf("%s%s", info_log, *info_log && info_log[strlen(info_log) - 1] != '\n' ? "\n" : "");
    printf("%s: %s for %s in %.1f ms\n", work->path,
           lathe_build_log_cached(work->log) ? "loaded from the cache" : "built",
           work->context.device ? work->context.info.selector : work->wanted->build.arch,
           1e3 * lathe_build_log_seconds(work->log));
    const size_t count = lathe_program_kernel_count(work->program);
    puts(count ? "  arguments  registers  shared  private  max block  best block  kernel"
               : "no kernels were found; a template needs --instance");
    for (size_t i = 0; i < count; i++) {
        lathe_kernel_info info;
        CHECK(describe_kernel(work->program, i, &info));
        print_figure(9, info.arg_count >= 0, (uint64_t)info.arg_count);
        print_figure(9, info.registers, info.registers);
        print_figure(6, info.max_block_size, info.shared_bytes);
        print_figure(7, info.max_block_size, info.private_bytes);
        print_figure(9, info.max_block_size, info.max_block_size);
        print_figure(10, info.best_block_size, info.best_block_size);
        printf("  %s\n", info.name);
    }
    return EXIT_OK;
}

static json_t *json_figure(bool known, uint64_t value) {
    return known ? json_integer((json_int_t)value) : json_null();
}

static int add_kernels(lathe_program *program, json_t *list) {
    for (size_t i = 0; i < lathe_program_kernel_count(program); i++) {
        lathe_kernel_info info;
        CHECK(describe_kernel(program, i, &info));
        json_t *kernel =
            json_pack("{s:o, s:o, s:o, s:o, s:o, s:o, s:o, s:o}", "name", json_text(info.name),
                      "symbol", json_text(info.symbol), "arguments",
                      json_figure(info.arg_count >= 0, (uint64_t)info.arg_count), "registers",
                      json_figure(info.registers, info.registers), "shared_bytes",
                      json_figure(info.max_block_size, info.shared_bytes), "private_bytes",
                      json_figure(info.max_block_size, info.private_bytes), "max_block_size",
                      json_figure(info.max_block_size, info.max_block_size), "best_block_size",
                      json_figure(info.best_block_size, info.best_block_size));
        if (json_array_append_new(list, kernel) != 0)
            return fail_no_memory();
    }
    return EXIT_OK;
}

static int print_report(const compilation *work) {
    const void *data;
    size_t size = 0;
    lathe_format format = LATHE_FORMAT_AUTO;
    if (work->program)
        CHECK_LATHE(lathe_program_binary(work->program, &data, &size, &format));
    json_t *report = json_pack(
        "{s:i, s:o, s:b, s:o, s:o, s:b, s:f, s:s?, s:o, s:o, s:o, s:[]}", "schema", 1, "file",
        json_text(work->path), "built", work->program != NULL, "device",
        work->context.device ? json_device(&work->context.info) : json_null(), "arch",
        json_text(work->wanted->build.arch), "cached", lathe_build_log_cached(work->log),
        "compile_ms", 1e3 * lathe_build_log_seconds(work->log), "format",
        work->program ? lathe_format_name(format) : NULL, "binary_bytes",
        json_figure(work->program, size), "log", json_text(lathe_build_log_info(work->log)),
        "errors", json_text(lathe_build_log_errors(work->log)), "kernels");
    const int status = add_kernels(work->program, json_object_get(report, "kernels"));
    if (status == EXIT_OK)
        return print_json(stdout, report);
    json_decref(report);
    return status;
}

static int compile(compilation *work, text_list files) {
    const settings *wanted = work->wanted;
    const lathe_program_desc *desc = &work->desc;
    CHECK(describe_build(&wanted->build, files, &work->desc));
    if (wanted->raw && !wanted->output)
        return fail_usage("--raw needs -o FILE");
    for (size_t i = 0; wanted->output && i <= desc->link_count; i++)
        if (atomic_file_same(wanted->output, i ? desc->link[i - 1].path : desc->path))
            return fail_usage("-o %s would replace the input", wanted->output);
    if (wanted->output && !atomic_file_check(wanted->output))
        return fail_file();
    if (!desc->target)
        CHECK(open_device(need_to_build(desc->path), &work->context));
    const int status = build_program(work->context.device, desc, &work->program, &work->log);
    if (status == EXIT_OK && wanted->output)
        CHECK(write_output(work));
    if (wanted->output && atomic_file_is_stdout(wanted->output))
        divert_stdout();
    if (wanted->json)
        CHECK(print_report(work));
    return status == EXIT_OK && !wanted->json ? print_text(work) : status;
}

static int run(const void *given, text_list operands) {
    compilation work = {.wanted = given, .path = operands.items[0]};
    const int status = compile(&work, operands);
    free_description(&work.desc);
    lathe_build_log_release(work.log);
    lathe_program_release(work.program);
    close_device(&work.context);
    return status;
}

static const option options[] = {
    {GROUP_OPTION(settings, build, build_options)},
    {"output", 'o', "FILE",
     "write an exported binary; or the driver's own bytes, if FILE ends in .cubin, .ptx or .fatbin",
     TEXT_OPTION(settings, output)},
    {"raw", 0, NULL, "write the driver's own bytes, whatever the name", FLAG_OPTION(settings, raw)},
    {"json", 0, NULL, "print JSON", FLAG_OPTION(settings, json)},
    {0},
};

const command compile_command = {
    .name = "compile",
    .summary = "build a program, and show its log and its kernels' resources",
    .operands = "FILE...",
    .description = "FILE is CUDA C++, OpenCL C, PTX, a cubin, a fatbin, an OpenCL binary or an "
                   "exported binary. It is built for the chosen device; with --arch, for that CUDA "
                   "target, and then no GPU is needed. Several files, which may include object "
                   "files and libraries from nvcc, are linked into one program.",
    .min_operands = 1,
    .max_operands = SIZE_MAX,
    .options = options,
    COMMAND_SETTINGS(settings, .output = NULL),
    .examples = "lathe compile norm.cl -DWIDTH=4096\n"
                "lathe compile norm.cu --arch sm_90 -Iinclude -o norm.lathe\n"
                "lathe compile main.cu helpers.cu libdevice.a --arch sm_90 -o all.lathe\n"
                "lathe compile scale.cu --arch sm_80 --instance 'scale<float>' --json\n",
    .run = run,
};
