#include "support/build_options.h"

#include <stdlib.h>
#include <string.h>

static const choice levels[] = {
    {"0", LATHE_OPTIMIZE_NONE}, {"1", 1}, {"2", 2}, {"3", 3}, {"4", 4}, {0}};
static const choice fallbacks[] = {
    {"ptx", LATHE_FALLBACK_PTX}, {"binary", LATHE_FALLBACK_BINARY}, {0}};

const option build_options[] = {
    {"define", 'D', "NAME[=VALUE]", "define a macro", LIST_OPTION(build_settings, defines)},
    {"include-dir", 'I', "DIR", "look for headers here too",
     LIST_OPTION(build_settings, include_dirs)},
    {"option", 'X', "OPTION", "pass an option to the compiler as it is",
     LIST_OPTION(build_settings, raw_options)},
    {"instance", 0, "NAME", "compile a template instance, such as 'scale<float>'",
     LIST_OPTION(build_settings, instances)},
    {"link", 0, "FILE", "link this source, PTX, object file or library into the program too",
     LIST_OPTION(build_settings, linked)},
    {"arch", 0, "TARGET", "the CUDA target: sm_90, sm_90a, or compute_90 for PTX",
     TEXT_OPTION(build_settings, arch)},
    {"max-registers", 0, "N", "the most registers that a thread may use",
     INTEGER_OPTION(build_settings, max_registers, 16, 255)},
    {"threads-per-block", 0, "N", "limit registers so that blocks this large can launch",
     INTEGER_OPTION(build_settings, threads_per_block, 1, 1024)},
    {"opt-level", 'O', NULL, "the optimisation level (default: the highest)",
     CHOICE_OPTION(build_settings, optimization, levels)},
    {"fallback", 0, NULL, "what to take from a fatbin that has no exact match",
     CHOICE_OPTION(build_settings, fallback, fallbacks)},
    {"no-cache", 0, NULL, "neither read nor fill the cache", FLAG_OPTION(build_settings, no_cache)},
    {"verbose", 'v', NULL, "have NVIDIA's assembler log each kernel's resources",
     FLAG_OPTION(build_settings, verbose)},
    {0},
};

static const char *const *strings(text_list list) {
    return list.count ? (const char *const *)list.items : NULL;
}

int describe_build(const build_settings *settings, text_list files, lathe_program_desc *desc) {
    if (settings->arch && strncmp(settings->arch, "sm_", strlen("sm_")) != 0 &&
        strncmp(settings->arch, "compute_", strlen("compute_")) != 0)
        return fail_usage("--arch takes a target such as sm_90 or compute_90, not '%s'",
                          settings->arch);
    if (settings->arch && settings->threads_per_block)
        return fail_usage(
            "--threads-per-block cannot go with a target (--arch); use --max-registers");
    lathe_input *link = calloc(files.count + settings->linked.count, sizeof *link);
    if (!link)
        return fail_no_memory();
    size_t link_count = 0;
    for (size_t i = 1; i < files.count; i++)
        link[link_count++].path = files.items[i];
    for (size_t i = 0; i < settings->linked.count; i++)
        link[link_count++].path = settings->linked.items[i];
    *desc = *LATHE_PROGRAM_DESC(.path = files.items[0], .link = link, .link_count = link_count,
                                .defines = strings(settings->defines),
                                .include_dirs = strings(settings->include_dirs),
                                .options = strings(settings->raw_options),
                                .instances = strings(settings->instances), .target = settings->arch,
                                .flags = (settings->no_cache ? LATHE_BUILD_NO_CACHE : 0U) |
                                         (settings->verbose ? LATHE_BUILD_VERBOSE : 0U),
                                .max_registers = (uint32_t)settings->max_registers,
                                .threads_per_block = (uint32_t)settings->threads_per_block,
                                .optimization = settings->optimization,
                                .fallback = (lathe_fallback)settings->fallback);
    return EXIT_OK;
}

void free_description(lathe_program_desc *desc) {
    free((void *)desc->link);
}

int build_program(lathe_device *device, const lathe_program_desc *desc, lathe_program **program,
                  lathe_build_log **log) {
    const lathe_status status = device ? lathe_program_build(device, desc, program, log)
                                       : lathe_program_compile(desc, program, log);
    if (status == LATHE_OK)
        return EXIT_OK;
    /* After its first line, the message has only the start of the log. */
    const char *message = lathe_last_error(), *errors = lathe_build_log_errors(*log);
    const size_t first_line = strcspn(message, "\n");
    if (!message[first_line] || !*errors)
        return fail_lathe();
    notice("%.*s", (int)first_line, message);
    fputs(errors, stderr);
    const char *extension = strrchr(desc->path, '.');
    lathe_device_info info = {.struct_size = sizeof info, .backend = LATHE_BACKEND_CUDA};
    if (extension && (!device || lathe_device_get_info(device, &info) == LATHE_OK) &&
        strcmp(extension, info.backend == LATHE_BACKEND_CUDA ? ".cl" : ".cu") == 0)
        notice("this %s file was built as %s", extension,
               info.backend == LATHE_BACKEND_CUDA
                   ? "CUDA C++; --device opencl chooses an OpenCL device"
                   : "OpenCL C; `lathe compile --arch sm_90` compiles CUDA C++ without a GPU");
    return EXIT_FAILED;
}
