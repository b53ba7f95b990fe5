/* Which code and which options are CUDA's. */
#include "backends/cuda/compile/compile.h"

#include <ctype.h>
#include <elf.h>
#include <string.h>

enum { FEWEST_REGISTERS = 16, MOST_REGISTERS = 255, LARGEST_BLOCK = 1024 };

static lathe_status check_target_name(const char *target) {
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

lathe_status cuda_check_options(const lathe_program_desc *desc) {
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
    return desc->target ? check_target_name(desc->target) : LATHE_OK;
}

lathe_status cuda_check_target(const program_image *image, const char *target) {
    if (image->format == LATHE_FORMAT_CUBIN && image->built_for.size &&
        target_number(image->built_for.data) != target_number(target))
        return FAIL(LATHE_ERROR_INVALID, "the target is %s, but the cubin is for %s", target,
                    image->built_for.data);
    return LATHE_OK;
}

static bool looks_like_cubin(const char *bytes, size_t size) {
    enum { MACHINE_OFFSET = 18, MACHINE_CUDA = 190 };
    return bytes_start_with(bytes, size, "\177ELF") &&
           (size <= MACHINE_OFFSET || (unsigned char)bytes[MACHINE_OFFSET] == MACHINE_CUDA);
}

/* What `nvcc -dc` and `nvcc -lib` make. */
static bool looks_like_library(const char *bytes, size_t size) {
    Elf64_Ehdr header = {0};
    memcpy(&header, bytes, size < sizeof header ? 0 : sizeof header);
    return bytes_start_with(bytes, size, "!<arch>\n") ||
           (bytes_start_with(bytes, size, ELFMAG) && header.e_type == ET_REL &&
            (header.e_machine == EM_X86_64 || header.e_machine == EM_AARCH64));
}

/* PTX starts with .version, after any comments. */
static bool looks_like_ptx(const char *bytes, size_t size) {
    for (size_t at = bytes_start_with(bytes, size, "\xef\xbb\xbf") ? 3 : 0; at < size; at++) {
        const char *closer = bytes_start_with(bytes + at, size - at, "//")   ? "\n"
                             : bytes_start_with(bytes + at, size - at, "/*") ? "*/"
                                                                             : NULL;
        if (closer) {
            const char *end = memmem(bytes + at + 2, size - at - 2, closer, strlen(closer));
            at = end ? (size_t)(end - bytes) + strlen(closer) - 1 : size;
        } else if (!isspace((unsigned char)bytes[at])) {
            return bytes_start_with(bytes + at, size - at, ".version");
        }
    }
    return false;
}

const format_sign cuda_formats[] = {
    {LATHE_FORMAT_CUBIN, .matches = looks_like_cubin, .extension = ".cubin"},
    {LATHE_FORMAT_PTX, .matches = looks_like_ptx, .extension = ".ptx"},
    {LATHE_FORMAT_FATBIN, .prefix = "\x50\xed\x55\xba", .extension = ".fatbin"},
    {LATHE_FORMAT_LIBRARY, .matches = looks_like_library},
    {0},
};
