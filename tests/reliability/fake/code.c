#include "reliability/fake/code.h"

#include "base/util.h"

#include <ctype.h>
#include <elf.h>
#include <stdbool.h>
#include <stdio.h>
#include <string.h>

static bool declares_kernel(const char *line) {
    static const char *const starts[] = {"LATHE_KERNEL ", "__kernel ", "extern \"C\" __global__",
                                         ".entry "};
    for (size_t i = 0; i < COUNT_OF(starts); i++)
        if (!strncmp(line, starts[i], strlen(starts[i])))
            return true;
    return false;
}

/* The packing kernels have names for their types. */
static fake_param kind_of(const char *param, size_t length) {
    if (memchr(param, '*', length) || memmem(param, length, "global_bytes", strlen("global_bytes")))
        return PARAM_IS_POINTER;
    if (memmem(param, length, "_job ", strlen("_job ")))
        return PARAM_IS_STRUCT;
    return memmem(param, length, "64", 2) ? PARAM_IS_LONG : PARAM_IS_INT;
}

/* Its parameters are in the last parentheses before its body. */
static void read_kernel(const char *line, fake_kernel *kernel) {
    const char *open = memrchr(line, '(', strcspn(line, "{")), *name = open;
    while (isalnum((unsigned char)name[-1]) || name[-1] == '_')
        name--;
    snprintf(kernel->name, sizeof kernel->name, "%.*s", (int)(open - name), name);
    for (const char *at = open; *at != ')' && at[1] != ')' && kernel->param_count < MAX_PARAMS;) {
        const size_t length = 1 + strcspn(at + 1, ",)");
        kernel->params[kernel->param_count++] = kind_of(at, length);
        at += length;
    }
}

void fake_code_scan(fake_code *code, const char *source) {
    for (const char *line = source; *line && code->count < MAX_KERNELS;) {
        if (declares_kernel(line))
            read_kernel(line, &code->kernels[code->count++]);
        line = strchrnul(line, '\n');
        line += *line == '\n';
    }
}

size_t fake_code_to_ptx(const fake_code *code, char out[MAX_CODE_BYTES]) {
    char *end = stpcpy(out, ".version 8.0\n");
    for (const fake_kernel *kernel = code->kernels; kernel < code->kernels + code->count;
         kernel++) {
        end += sprintf(end, ".entry %s(", kernel->name);
        for (unsigned i = 0; i < kernel->param_count; i++)
            end += sprintf(end, "%s.param .u%d p", i ? "," : "",
                           kernel->params[i] == PARAM_IS_INT ? 32 : 64);
        end = stpcpy(end, ") {}\n");
    }
    return (size_t)(end - out) + 1;
}

size_t fake_code_to_cubin(const fake_code *code, char out[MAX_CODE_BYTES]) {
    enum { MACHINE_CUDA = 190, IS_KERNEL = 0x10, STRINGS = 1, SYMBOLS = 2, FIRST_KERNEL = 3 };
    struct image {
        Elf64_Ehdr header;
        Elf64_Shdr sections[FIRST_KERNEL + MAX_KERNELS];
        Elf64_Sym symbols[MAX_KERNELS];
        char strings[1 + MAX_KERNELS][MAX_NAME];
    } image = {
        .header = {.e_ident = {ELFMAG0, ELFMAG1, ELFMAG2, ELFMAG3, ELFCLASS64, ELFDATA2LSB},
                   .e_machine = MACHINE_CUDA,
                   .e_shoff = offsetof(struct image, sections),
                   .e_shentsize = sizeof(Elf64_Shdr),
                   .e_shnum = COUNT_OF(image.sections),
                   .e_shstrndx = STRINGS},
        .sections = {[STRINGS] = {.sh_offset = offsetof(struct image, strings),
                                  .sh_size = sizeof image.strings},
                     [SYMBOLS] = {.sh_name = 1,
                                  .sh_offset = offsetof(struct image, symbols),
                                  .sh_size = sizeof image.symbols,
                                  .sh_link = STRINGS}},
        .strings = {"\0.symtab"},
    };
    for (unsigned i = 0; i < code->count; i++) {
        memcpy(image.strings[1 + i], code->kernels[i].name, MAX_NAME);
        image.symbols[i] = (Elf64_Sym){.st_name = (1 + i) * MAX_NAME,
                                       .st_info = STT_FUNC,
                                       .st_other = IS_KERNEL,
                                       .st_shndx = (Elf64_Section)(FIRST_KERNEL + i)};
    }
    memcpy(out, &image, sizeof image);
    return sizeof image;
}
