/* Compiling through the cache. */
#include "base/bytes.h"
#include "base/system/clock.h"
#include "base/system/file.h"
#include "base/system/host_state.h"
#include "cache/includes.h"
#include "cache/store.h"
#include "core/memory/reclaim.h"
#include "core/program/binary.h"
#include "core/program/headers.h"
#include "core/program/objects.h"

#include <lathe/cache.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

/* Raise it when the same request would compile differently, or be stored differently. */
enum { KEY_VERSION = 2 };

/* What one input's request borrows. */
typedef struct compile_unit {
    text folders;      /* as the compiler is told */
    text scan_folders; /* with those that raw options name */
    header_set headers;
    include_findings findings;
} compile_unit;

typedef struct compile_job {
    compiler_info compiler;
    compile_request *requests;
    compile_unit *units;
    size_t count;
    const char *obscure_option; /* one whose effect the key cannot follow */
} compile_job;

static lathe_status gather_folders(compile_job *job, compile_unit *unit,
                                   const lathe_program_desc *desc, const program_input *input) {
    char beside[PATH_MAX];
    if (input->from_file && path_folder(beside, input->name))
        text_add_item(&unit->folders, "%s", beside);
    for (const char *const *folder = desc->include_dirs; folder && *folder; folder++)
        text_add_item(&unit->folders, "%s", *folder);
    TRY(text_status(&unit->folders));
    text_append(&unit->scan_folders, unit->folders.data, unit->folders.size);
    const char *option = includes_from_options(desc->options, &unit->scan_folders);
    const char *define = includes_from_options(desc->defines, &unit->scan_folders);
    job->obscure_option = option ? option : define;
    return text_status(&unit->scan_folders);
}

static void add_folder_of(text *folders, const char *name) {
    char folder[PATH_MAX];
    if (!path_folder(folder, name) || !is_folder(folder))
        return;
    for (const char *known = NULL; (known = text_next_item(folders, known));)
        if (strcmp(known, folder) == 0)
            return;
    text_add_item(folders, "%s", folder);
}

/* A compiler that probes for a header also looks in the working folder, and takes the name of a
 * text in memory for a path. */
static void add_implicit_folders(const compile_request *request, text *folders) {
    add_folder_of(folders, "");
    add_folder_of(folders, request->name);
    for (size_t i = 0; i < request->header_count; i++)
        if (strchr(request->headers[i].name, '/'))
            add_folder_of(folders, request->headers[i].name);
}

static lathe_status prepare_unit(compile_job *job, size_t index, const program_backend *programs,
                                 const lathe_program_desc *desc, const program_input *input) {
    compile_unit *unit = &job->units[index];
    compile_request *request = &job->requests[index];
    *request = (compile_request){
        .format = input->format,
        .name = input->name,
        .source = &input->contents,
        .defines = desc->defines,
        .options = desc->options,
        .instances = index == 0 ? desc->instances : NULL,
        .folders = &unit->folders,
        .headers = desc->headers,
        .header_count = desc->header_count,
        .jit = program_jit_options(desc),
    };
    if (input->format != LATHE_FORMAT_SOURCE)
        return LATHE_OK;
    TRY(gather_folders(job, unit, desc, input));
    const size_t told = unit->folders.size;
    TRY(headers_settle(programs, &job->compiler, &unit->scan_folders, request, &unit->headers,
                       &unit->folders));
    text_append(&unit->scan_folders, text_string(&unit->folders) + told, unit->folders.size - told);
    if (unit->headers.has_probes)
        add_implicit_folders(request, &unit->scan_folders);
    request->may_wait |= job->count > 1 || job->obscure_option;
    return text_status(&unit->scan_folders);
}

static void hash_add_list(hash128 *key, const char *const *list) {
    for (; list && *list; list++)
        hash_add_string(key, *list);
    hash_add_string(key, NULL);
}

static lathe_status hash_unit(const compile_job *job, const compile_request *request,
                              compile_unit *unit, hash128 *key) {
    const jit_options *jit = &request->jit;
    const uint32_t numbers[] = {KEY_VERSION,   request->format,        jit->max_registers,
                                jit->fallback, jit->threads_per_block, (uint32_t)jit->optimization,
                                jit->flags};
    hash_add(key, numbers, sizeof numbers);
    hash_add_string(key, jit->target);
    hash_add_string(key, request->name);
    hash_add_list(key, request->defines);
    hash_add_list(key, request->options);
    hash_add_list(key, request->instances);
    hash_add(key, unit->folders.data, unit->folders.size);
    if (request->format != LATHE_FORMAT_SOURCE) {
        hash_add(key, request->source->data, request->source->size);
        return LATHE_OK;
    }
    const include_search search = {request->headers, request->header_count, &unit->scan_folders,
                                   &job->compiler.system_folders};
    return includes_hash(request->source->data, request->source->size, &search, key,
                         &unit->findings);
}

static lathe_status make_key(compile_job *job, hash128 *key) {
    *key = job->compiler.identity;
    hash_add_string(key, lathe_version());
    for (size_t i = 0; i < job->count; i++)
        TRY(hash_unit(job, &job->requests[i], &job->units[i], key));
    return LATHE_OK;
}

/* Whether the key covers all that the build depends on. If not, `why` says what it misses. */
static bool key_is_complete(const compile_job *job, text *why) {
    if (job->obscure_option) {
        text_format(why, "the key cannot follow what the option '%s' brings in",
                    job->obscure_option);
        return false;
    }
    for (size_t i = 0; i < job->count; i++)
        if (job->units[i].findings.unknowable) {
            text_format(why, "in %s, %s", job->requests[i].name, job->units[i].findings.reason);
            return false;
        }
    return true;
}

static lathe_status load_image(lathe_program *program, lathe_build_log *log) {
    host_state host;
    host_state_save(&host, HOST_RUNS_COMPILER);
    const lathe_status status = program->backend->load(
        program_device_handle(program), &program->image, &log->messages, &program->handle);
    host_state_restore(&host);
    return status;
}

lathe_status program_load(lathe_program *program, lathe_build_log *log) {
    lathe_device *device = program->resource.device;
    return device && !program->handle ? RECLAIMING(device, load_image(program, log)) : LATHE_OK;
}

/* An entry is the info log, then an exported binary. */
static lathe_status load_entry(lathe_program *program, const text *entry, lathe_build_log *log) {
    byte_reader in = {(const unsigned char *)entry->data, entry->size, false};
    read_blob(&in, &log->messages.info);
    TRY(binary_parse(in.data, in.size, &program->image));
    return program_load(program, log);
}

static void forget_attempt(lathe_program *program, lathe_build_log *log) {
    image_free(&program->image);
    text_free(&log->messages.info);
    text_free(&log->messages.errors);
}

/* Sets log->cached on a hit. An entry that cannot be loaded is a miss. */
static void try_cache(lathe_program *program, hash128 key, lathe_build_log *log) {
    text entry = {0};
    if (!store_load(STORE_PROGRAMS, key, &entry))
        return;
    error_mute();
    log->cached = load_entry(program, &entry, log) == LATHE_OK;
    error_unmute();
    text_free(&entry);
    if (!log->cached)
        forget_attempt(program, log);
}

static void explain_store_failure(size_t size, text *why) {
    lathe_cache_info cache = {.struct_size = sizeof cache};
    if (lathe_cache_get_info(&cache) != LATHE_OK || strstr(cache.problem, "switches it off"))
        return;
    if (*cache.problem)
        text_format(why, "the cache%s%s cannot be used: %s", *cache.path ? " in " : "", cache.path,
                    cache.problem);
    else if (size >= cache.max_program_bytes)
        text_format(why, "its %zu bytes do not fit in LATHE_CACHE_SIZE", size);
    else
        text_format(why, "writing to %s failed; the disk may be full, or file sizes limited",
                    cache.path);
}

static void fill_cache(compile_job *job, const program_image *image, hash128 key, const text *info,
                       text *why_not) {
    error_mute();
    hash128 key_now = key;
    text entry = {0};
    write_blob(&entry, info);
    if (!store_enabled()) {
        explain_store_failure(0, why_not);
    } else if (make_key(job, &key_now) == LATHE_OK && binary_write(image, &entry) == LATHE_OK) {
        if (!hash_equal(key, key_now)) /* it may have gone in either way */
            text_add(why_not, "a header changed during the build");
        else if (!store_save(STORE_PROGRAMS, key, entry.data, entry.size))
            explain_store_failure(entry.size, why_not);
    }
    text_free(&entry);
    error_unmute();
}

static lathe_status compile_image(compile_job *job, lathe_program *program, lathe_build_log *log) {
    host_state host;
    host_state_save(&host, HOST_RUNS_COMPILER);
    const lathe_status status =
        program->backend->compile(program_device_handle(program), &job->compiler, job->requests,
                                  job->count, &program->image, &log->messages, &program->handle);
    host_state_restore(&host);
    return status;
}

static lathe_status run_compiler(compile_job *job, lathe_program *program, hash128 key,
                                 bool key_complete, lathe_build_log *log) {
    char nonce[HASH_HEX_SIZE];
    if (!key_complete) {
        const double moment[] = {clock_seconds(), getpid()};
        hash_add(&key, moment, sizeof moment);
    }
    hash_to_hex(key, nonce);
    for (size_t i = 0; i < job->count; i++) {
        const compile_unit *unit = &job->units[i];
        compile_request *request = &job->requests[i];
        request->indirect_headers = unit->findings.indirect_headers || unit->headers.has_copies;
        request->nonce =
            unit->findings.reads_files || request->indirect_headers || !key_complete ? nonce : NULL;
    }
    lathe_device *device = program->resource.device;
    lathe_status status = compile_image(job, program, log);
    /* A driver's compiler may load the program too. */
    if (status == LATHE_ERROR_OUT_OF_MEMORY && device) {
        forget_attempt(program, log);
        device_reclaim(device);
        status = compile_image(job, program, log);
    }
    TRY(status);
    return program_load(program, log);
}

static lathe_status run_job(compile_job *job, lathe_program *program,
                            const lathe_program_desc *desc, const program_input *inputs,
                            lathe_build_log *log, text *why_uncached) {
    lathe_format format = inputs[0].format;
    for (size_t i = 0; i < job->count; i++)
        format = inputs[i].format == LATHE_FORMAT_SOURCE ? LATHE_FORMAT_SOURCE : format;
    TRY(program->backend->find_compiler(program_device_handle(program), format, &job->compiler));
    for (size_t i = 0; i < job->count; i++)
        TRY(prepare_unit(job, i, program->backend, desc, &inputs[i]));
    hash128 key;
    TRY(make_key(job, &key));
    const bool complete = key_is_complete(job, why_uncached);
    const bool wanted = !(desc->flags & LATHE_BUILD_NO_CACHE);
    if (wanted && complete)
        try_cache(program, key, log);
    if (log->cached)
        return LATHE_OK;
    TRY(run_compiler(job, program, key, complete, log));
    /* PTX that stayed PTX has had nothing done to it that is worth keeping. */
    if (wanted && complete && (format != LATHE_FORMAT_PTX || program->image.format != format))
        fill_cache(job, &program->image, key, &log->messages.info, why_uncached);
    text *info = &log->messages.info;
    if (wanted && why_uncached->size)
        text_format(info, "%snote: this build is not cached: %s\n",
                    info->size && !ends_with(info->data, "\n") ? "\n" : "", why_uncached->data);
    return LATHE_OK;
}

lathe_status program_compile(lathe_program *program, const lathe_program_desc *desc,
                             const program_input *inputs, size_t count, lathe_build_log *log) {
    compile_job job = {.requests = calloc(count, sizeof *job.requests),
                       .units = calloc(count, sizeof *job.units),
                       .count = count};
    text why_uncached = {0};
    const lathe_status status = job.requests && job.units
                                    ? run_job(&job, program, desc, inputs, log, &why_uncached)
                                    : FAIL_NO_HOST_MEMORY();
    for (size_t i = 0; job.units && i < count; i++) {
        text_free(&job.units[i].folders);
        text_free(&job.units[i].scan_folders);
        headers_free(&job.units[i].headers);
    }
    text_free(&why_uncached);
    text_free(&job.compiler.system_folders);
    free(job.requests);
    free(job.units);
    return status;
}
