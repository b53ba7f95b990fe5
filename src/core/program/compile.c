/* Compiling through the cache. */
#include "base/bytes.h"
#include "base/clock.h"
#include "base/embedded.h"
#include "base/file.h"
#include "base/host_state.h"
#include "cache/includes.h"
#include "cache/store.h"
#include "core/program/binary.h"
#include "core/program/objects.h"

#include <stdlib.h>
#include <string.h>
#include <unistd.h>

/* Raise it when the same request would compile differently, or be stored differently. */
enum { KEY_VERSION = 1 };

typedef struct compile_job {
    compile_request request;
    compiler_info compiler;
    text folders;      /* as the compiler is told */
    text scan_folders; /* with those that raw options name */
    lathe_header *headers;
    bool options_understood;
} compile_job;

static bool is_in_folders(const text *folders, const char *name) {
    char path[PATH_MAX];
    for (const char *folder = NULL; (folder = text_next_item(folders, folder));)
        if (path_format(path, "%s/%s", folder, name) && is_file(path))
            return true;
    return false;
}

/* The name under which every source can include an embedded file; NULL if none. */
static const char *builtin_name(const compile_job *job, const program_backend *programs,
                                const char *path) {
    if (starts_with(path, "lathe/"))
        return path;
    if (!programs->libc_folder || !starts_with(path, programs->libc_folder))
        return NULL;
    const char *name = path + strlen(programs->libc_folder);
    return is_in_folders(&job->scan_folders, name) ? NULL : name;
}

static lathe_status gather_headers(compile_job *job, const program_backend *programs,
                                   const lathe_program_desc *desc) {
    size_t capacity = desc->header_count, count = 0;
    for (const embedded_file *file = embedded_files; file->path; file++)
        capacity++;
    job->headers = calloc(capacity + 1, sizeof *job->headers);
    if (!job->headers)
        return FAIL_NO_HOST_MEMORY();
    for (; count < desc->header_count; count++)
        job->headers[count] = desc->headers[count];
    for (const embedded_file *file = embedded_files; file->path; file++) {
        const char *name = builtin_name(job, programs, file->path);
        for (size_t i = 0; name && i < desc->header_count; i++)
            if (strcmp(desc->headers[i].name, name) == 0)
                name = NULL;
        if (name)
            job->headers[count++] = (lathe_header){name, file->text};
    }
    job->request.headers = job->headers;
    job->request.header_count = count;
    return LATHE_OK;
}

static lathe_status gather_folders(compile_job *job, const lathe_program_desc *desc) {
    char beside[PATH_MAX];
    if (!desc->source && path_folder(beside, desc->path))
        text_add_item(&job->folders, "%s", beside);
    for (const char *const *folder = desc->include_dirs; folder && *folder; folder++)
        text_add_item(&job->folders, "%s", *folder);
    TRY(text_status(&job->folders));
    job->request.folders = &job->folders;
    text_append(&job->scan_folders, job->folders.data, job->folders.size);
    job->options_understood = includes_from_options(desc->options, &job->scan_folders) &&
                              includes_from_options(desc->defines, &job->scan_folders);
    return text_status(&job->scan_folders);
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

/* Compilers also look in the working folder, and take the name of a text in memory for a path. */
static lathe_status add_implicit_folders(compile_job *job) {
    add_folder_of(&job->scan_folders, "");
    add_folder_of(&job->scan_folders, job->request.name);
    for (size_t i = 0; i < job->request.header_count; i++)
        if (strchr(job->headers[i].name, '/'))
            add_folder_of(&job->scan_folders, job->headers[i].name);
    return text_status(&job->scan_folders);
}

static void hash_add_list(hash128 *key, const char *const *list) {
    for (; list && *list; list++)
        hash_add_string(key, *list);
    hash_add_string(key, NULL);
}

static lathe_status make_key(const compile_job *job, hash128 *key, include_findings *findings) {
    const compile_request *request = &job->request;
    const jit_options *jit = &request->jit;
    const uint32_t numbers[] = {KEY_VERSION,   request->format,        jit->max_registers,
                                jit->fallback, jit->threads_per_block, (uint32_t)jit->optimization,
                                jit->flags};
    *key = job->compiler.identity;
    hash_add(key, numbers, sizeof numbers);
    hash_add_string(key, lathe_version());
    hash_add_string(key, jit->target);
    hash_add_string(key, request->name);
    hash_add_list(key, request->defines);
    hash_add_list(key, request->options);
    hash_add_list(key, request->instances);
    hash_add(key, job->folders.data, job->folders.size);
    if (request->format != LATHE_FORMAT_SOURCE) {
        hash_add(key, request->source->data, request->source->size);
        *findings = (include_findings){0};
        return LATHE_OK;
    }
    const include_search search = {request->headers, request->header_count, &job->scan_folders,
                                   &job->compiler.system_folders};
    TRY(includes_hash(request->source->data, request->source->size, &search, key, findings));
    findings->unknowable |= !job->options_understood;
    return LATHE_OK;
}

/* An entry is the info log, then an exported binary. */
static lathe_status load_entry(lathe_program *program, const text *entry, lathe_build_log *log) {
    byte_reader in = {(const unsigned char *)entry->data, entry->size, false};
    read_blob(&in, &log->messages.info);
    TRY(binary_parse(in.data, in.size, &program->image));
    return program_load(program, log);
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
    if (!log->cached) {
        image_free(&program->image);
        text_free(&log->messages.info);
        text_free(&log->messages.errors);
    }
}

static void fill_cache(const compile_job *job, const program_image *image, hash128 key,
                       const text *info) {
    error_mute();
    /* A header that changed during the compilation may have gone in either way. */
    hash128 key_now = key;
    include_findings findings;
    text entry = {0};
    write_blob(&entry, info);
    if (make_key(job, &key_now, &findings) == LATHE_OK && hash_equal(key, key_now) &&
        binary_write(image, &entry) == LATHE_OK)
        store_save(STORE_PROGRAMS, key, entry.data, entry.size);
    text_free(&entry);
    error_unmute();
}

static lathe_status run_job(compile_job *job, lathe_program *program,
                            const lathe_program_desc *desc, lathe_build_log *log) {
    const program_backend *programs = program->backend;
    backend_device *device = program_device_handle(program);
    TRY(programs->find_compiler(device, job->request.format, &job->compiler));
    TRY(gather_folders(job, desc));
    TRY(gather_headers(job, programs, desc));
    TRY(add_implicit_folders(job));
    hash128 key;
    include_findings findings;
    TRY(make_key(job, &key, &findings));
    const bool cacheable = !findings.unknowable && !(desc->flags & LATHE_BUILD_NO_CACHE);
    if (cacheable)
        try_cache(program, key, log);
    if (log->cached)
        return LATHE_OK;

    char nonce[HASH_HEX_SIZE];
    hash128 unique = key;
    if (findings.unknowable) {
        const double moment[] = {clock_seconds(), getpid()};
        hash_add(&unique, moment, sizeof moment);
    }
    hash_to_hex(unique, nonce);
    compile_request request = job->request;
    request.nonce = findings.reads_files || findings.unknowable ? nonce : NULL;
    request.indirect_headers = findings.indirect_headers;
    host_state host;
    host_state_save(&host, HOST_RUNS_COMPILER);
    const lathe_status status = programs->compile(device, &job->compiler, &request, &program->image,
                                                  &log->messages, &program->handle);
    host_state_restore(&host);
    TRY(status);
    TRY(program_load(program, log));
    /* PTX that stayed PTX has had nothing done to it that is worth keeping. */
    if (cacheable && program->image.format != request.format && store_enabled())
        fill_cache(job, &program->image, key, &log->messages.info);
    return LATHE_OK;
}

lathe_status program_compile(lathe_program *program, const lathe_program_desc *desc,
                             const compile_request *basics, lathe_build_log *log) {
    compile_job job = {.request = *basics};
    const lathe_status status = run_job(&job, program, desc, log);
    text_free(&job.compiler.system_folders);
    text_free(&job.folders);
    text_free(&job.scan_folders);
    free(job.headers);
    return status;
}
