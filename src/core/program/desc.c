#include "core/program/objects.h"

#include <ctype.h>
#include <stdio.h>
#include <string.h>

enum { HIGHEST_LEVEL = 4, MOST_LINKED = 4096 };

/* A value that no backend could take is invalid, whichever device the build is for. */
static lathe_status check_jit_options(const lathe_program_desc *desc) {
    if (desc->optimization < LATHE_OPTIMIZE_NONE || desc->optimization > HIGHEST_LEVEL)
        return FAIL(LATHE_ERROR_INVALID,
                    "optimization is %d; it must be from 1 to %d, or LATHE_OPTIMIZE_NONE",
                    desc->optimization, HIGHEST_LEVEL);
    if ((uint32_t)desc->fallback > LATHE_FALLBACK_BINARY)
        return FAIL(LATHE_ERROR_INVALID, "fallback is %d, which is no lathe_fallback",
                    (int)desc->fallback);
    for (const backend *const *each = backends; *each; each++)
        if ((*each)->programs->check_options)
            TRY((*each)->programs->check_options(desc));
    return LATHE_OK;
}

static lathe_status check_define(const char *define) {
    const char *end = define;
    while (*end == '_' || isalnum((unsigned char)*end))
        end++;
    if (end == define || isdigit((unsigned char)*define) || (*end && *end != '=' && *end != '(') ||
        strpbrk(define, "\r\n"))
        return FAIL(LATHE_ERROR_INVALID,
                    "the define '%s' is not of the form NAME or NAME=VALUE, on one line", define);
    return LATHE_OK;
}

static lathe_status check_headers(const lathe_program_desc *desc) {
    if (desc->header_count && !desc->headers)
        return FAIL(LATHE_ERROR_INVALID, "header_count is %zu, but headers is NULL",
                    desc->header_count);
    for (size_t i = 0; i < desc->header_count; i++) {
        const lathe_header *header = &desc->headers[i];
        if (!header->name || !*header->name || !header->text)
            return FAIL(LATHE_ERROR_INVALID, "headers[%zu] lacks a name or a text", i);
        for (size_t j = 0; j < i; j++)
            if (strcmp(desc->headers[j].name, header->name) == 0)
                return FAIL(LATHE_ERROR_INVALID, "two headers are named '%s'", header->name);
    }
    return LATHE_OK;
}

static lathe_status check_link(const lathe_program_desc *desc) {
    if (desc->link_count > MOST_LINKED)
        return FAIL(LATHE_ERROR_INVALID, "link_count is %zu; the limit is %d", desc->link_count,
                    MOST_LINKED);
    if (desc->link_count && !desc->link)
        return FAIL(LATHE_ERROR_INVALID, "link_count is %zu, but link is NULL", desc->link_count);
    for (size_t i = 0; i < desc->link_count; i++)
        if (!desc->link[i].path && !desc->link[i].source)
            return FAIL(LATHE_ERROR_INVALID, "link[%zu] has neither a path nor a source", i);
    return LATHE_OK;
}

lathe_status program_check_desc(const lathe_program_desc *desc) {
    if (!desc->path && !desc->source)
        return FAIL(LATHE_ERROR_INVALID, "neither a path nor a source is given");
    if ((uint32_t)desc->format > LATHE_FORMAT_LIBRARY)
        return FAIL(LATHE_ERROR_INVALID, "format is %d, which is no lathe_format",
                    (int)desc->format);
    if (desc->flags & ~(uint32_t)(LATHE_BUILD_NO_CACHE | LATHE_BUILD_QUIET | LATHE_BUILD_VERBOSE))
        return FAIL(LATHE_ERROR_INVALID, "flags is 0x%x, which has bits that are no LATHE_BUILD_*",
                    desc->flags);
    for (const char *const *define = desc->defines; define && *define; define++)
        TRY(check_define(*define));
    for (const char *const *folder = desc->include_dirs; folder && *folder; folder++)
        if (!**folder)
            return FAIL(LATHE_ERROR_INVALID, "an include folder's name is empty");
    TRY(check_headers(desc));
    TRY(check_link(desc));
    return check_jit_options(desc);
}

jit_options program_jit_options(const lathe_program_desc *desc) {
    jit_options jit = {
        .max_registers = desc->max_registers,
        .threads_per_block = desc->threads_per_block,
        .optimization = desc->optimization,
        .fallback = desc->fallback,
        .flags = desc->flags & ~(uint32_t)LATHE_BUILD_NO_CACHE,
    };
    snprintf(jit.target, sizeof jit.target, "%s", desc->target ? desc->target : "");
    return jit;
}
