#include "core/program/objects.h"

#include <ctype.h>
#include <string.h>

enum { FEWEST_REGISTERS = 16, MOST_REGISTERS = 255, LARGEST_BLOCK = 1024, HIGHEST_LEVEL = 4 };

static lathe_status check_target(const char *target) {
    const char *number = starts_with(target, "sm_")        ? target + strlen("sm_")
                         : starts_with(target, "compute_") ? target + strlen("compute_")
                                                           : "";
    const size_t digits = strspn(number, "0123456789");
    const char *suffix = number + digits;
    if (digits < 2 || digits > 3 || *number == '0' ||
        (*suffix && strcmp(suffix, "a") != 0 && strcmp(suffix, "f") != 0))
        return FAIL(LATHE_ERROR_INVALID,
                    "the target is '%s'; give one such as sm_90, sm_90a or compute_90", target);
    return LATHE_OK;
}

static lathe_status check_jit_options(const lathe_program_desc *desc) {
    if (desc->max_registers &&
        (desc->max_registers < FEWEST_REGISTERS || desc->max_registers > MOST_REGISTERS))
        return FAIL(LATHE_ERROR_INVALID, "max_registers is %u; it must be from %d to %d",
                    desc->max_registers, FEWEST_REGISTERS, MOST_REGISTERS);
    if (desc->threads_per_block > LARGEST_BLOCK)
        return FAIL(LATHE_ERROR_INVALID, "threads_per_block is %u; it must be at most %d",
                    desc->threads_per_block, LARGEST_BLOCK);
    if (desc->threads_per_block && desc->target)
        return FAIL(LATHE_ERROR_INVALID,
                    "threads_per_block cannot go with a target (%s); give max_registers instead",
                    desc->target);
    if (desc->optimization < LATHE_OPTIMIZE_NONE || desc->optimization > HIGHEST_LEVEL)
        return FAIL(LATHE_ERROR_INVALID,
                    "optimization is %d; it must be from 1 to %d, or LATHE_OPTIMIZE_NONE",
                    desc->optimization, HIGHEST_LEVEL);
    if ((uint32_t)desc->fallback > LATHE_FALLBACK_BINARY)
        return FAIL(LATHE_ERROR_INVALID, "fallback is %d, which is no lathe_fallback",
                    (int)desc->fallback);
    return desc->target ? check_target(desc->target) : LATHE_OK;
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

lathe_status program_check_desc(const lathe_program_desc *desc) {
    if (!desc->path && !desc->source)
        return FAIL(LATHE_ERROR_INVALID, "neither a path nor a source is given");
    if ((uint32_t)desc->format > LATHE_FORMAT_EXPORTED)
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
    return check_jit_options(desc);
}
