#include "backends/cuda/inspect.h"
#include "base/bytes.h"
#include "base/util.h"

#include <elf.h>
#include <string.h>

#define DAMAGED(what) FAIL(LATHE_ERROR_INVALID, "the cubin is damaged or cut short: %s", what)

enum {
    MACHINE_CUDA = 190,
    SYMBOL_IS_KERNEL = 0x10,
    RESERVED_SHARED_BYTES = 1024, /* which sm_90 and later count into a kernel's section */
    MOST_PARAMS = 32764,
};

/* A .nv.info section is a run of attributes: a format byte, a kind byte, and 16 bits that are the
 * value or, in the sized format, the length of the value that follows. */
enum {
    FORMAT_SIZED = 4,
    ATTRIBUTE_MAX_THREADS = 0x05,
    ATTRIBUTE_REQUIRED_THREADS = 0x10,
    ATTRIBUTE_STACK_SIZE = 0x12,
    ATTRIBUTE_PARAM = 0x17,
    ATTRIBUTE_PARAM_BYTES = 0x19,
    ATTRIBUTE_REGISTERS = 0x2f,
    ATTRIBUTE_LARGE_PARAM = 0x45,
};

typedef struct cubin {
    const unsigned char *bytes;
    size_t size;
    Elf64_Ehdr header;
} cubin;

static bool fits(const cubin *file, uint64_t offset, uint64_t size) {
    return offset <= file->size && size <= file->size - offset;
}

static Elf64_Shdr section_at(const cubin *file, size_t index) {
    Elf64_Shdr section = {0};
    if (index < file->header.e_shnum)
        memcpy(&section, file->bytes + file->header.e_shoff + index * sizeof section,
               sizeof section);
    return section;
}

static byte_reader contents(const cubin *file, Elf64_Shdr section) {
    if (section.sh_type == SHT_NOBITS || !fits(file, section.sh_offset, section.sh_size))
        return (byte_reader){0};
    return (byte_reader){file->bytes + section.sh_offset, section.sh_size, false};
}

static const char *string_at(const cubin *file, size_t table, size_t offset) {
    const byte_reader strings = contents(file, section_at(file, table));
    if (offset >= strings.size || strings.data[strings.size - 1] != '\0')
        return "";
    return (const char *)strings.data + offset;
}

static bool find_section(const cubin *file, const char *prefix, const char *symbol,
                         Elf64_Shdr *section) {
    for (size_t i = 0; i < file->header.e_shnum; i++) {
        *section = section_at(file, i);
        const char *name = string_at(file, file->header.e_shstrndx, section->sh_name);
        if (starts_with(name, prefix) && strcmp(name + strlen(prefix), symbol) == 0)
            return true;
    }
    return false;
}

static lathe_status check_layout(cubin *file) {
    Elf64_Ehdr *header = &file->header;
    if (file->size < sizeof *header)
        return DAMAGED("it is smaller than its header");
    memcpy(header, file->bytes, sizeof *header);
    if (memcmp(header->e_ident, ELFMAG, SELFMAG) != 0 || header->e_machine != MACHINE_CUDA ||
        header->e_ident[EI_CLASS] != ELFCLASS64)
        return FAIL(LATHE_ERROR_INVALID, "it is not a cubin: it lacks a CUDA ELF header");
    if (header->e_shentsize != sizeof(Elf64_Shdr) || header->e_shstrndx >= header->e_shnum ||
        !fits(file, header->e_shoff, header->e_shnum * sizeof(Elf64_Shdr)) ||
        !fits(file, header->e_phoff, header->e_phnum * sizeof(Elf64_Phdr)))
        return DAMAGED("its tables lie past its end");
    for (size_t i = 0; i < header->e_shnum; i++) {
        const Elf64_Shdr section = section_at(file, i);
        const char *name = string_at(file, header->e_shstrndx, section.sh_name);
        /* In relocatable code, sections that take no room have types of NVIDIA's own. */
        const bool takes_room = section.sh_type != SHT_NOBITS &&
                                (section.sh_type < SHT_LOPROC || !(section.sh_flags & SHF_WRITE) ||
                                 strstr(name, ".init"));
        if (takes_room && !fits(file, section.sh_offset, section.sh_size))
            return DAMAGED("a section lies past its end");
    }
    return LATHE_OK;
}

static bool next_attribute(byte_reader *in, uint64_t *kind, byte_reader *value) {
    const uint64_t format = read_number(in, 1);
    *kind = read_number(in, 1);
    const size_t size = format == FORMAT_SIZED ? read_number(in, 2) : 2;
    *value = (byte_reader){read_bytes(in, size), size, false};
    return value->data;
}

static bool is_param(uint64_t kind) {
    return kind == ATTRIBUTE_PARAM || kind == ATTRIBUTE_LARGE_PARAM;
}

static lathe_status read_kernel_attributes(byte_reader attributes, kernel_record *kernel) {
    uint64_t kind, count = 0, declared_bytes = 0, param_end = 0;
    byte_reader value;
    for (byte_reader in = attributes; next_attribute(&in, &kind, &value);)
        count += is_param(kind);
    if (count > MOST_PARAMS)
        return DAMAGED("a kernel has too many parameters");
    TRY(record_set_signature(kernel, count));
    kernel_limits *limits = &kernel->limits;
    while (next_attribute(&attributes, &kind, &value)) {
        if (is_param(kind)) {
            read_u32(&value);
            const uint64_t ordinal = read_number(&value, 2), offset = read_number(&value, 2);
            const uint32_t word = read_u32(&value);
            const uint32_t size = kind == ATTRIBUTE_PARAM ? word >> 18 : word & UINT16_MAX;
            if (ordinal < count)
                kernel->params[ordinal].size = size;
            param_end = MAX(param_end, offset + size);
        } else if (kind == ATTRIBUTE_PARAM_BYTES) {
            declared_bytes = read_number(&value, 2);
        } else if (kind == ATTRIBUTE_MAX_THREADS || kind == ATTRIBUTE_REQUIRED_THREADS) {
            uint32_t block[3];
            for (size_t axis = 0; axis < 3; axis++)
                block[axis] = read_u32(&value);
            limits->max_block_size = block[0] * block[1] * block[2];
            if (kind == ATTRIBUTE_REQUIRED_THREADS)
                memcpy(limits->required_block, block, sizeof block);
        }
    }
    /* The layout is not documented, so a signature that does not add up is left to the driver. */
    if (param_end != declared_bytes) {
        kernel->has_signature = false;
        kernel->param_count = 0;
    }
    return LATHE_OK;
}

static uint32_t target_of(const cubin *file) {
    enum { FIRST_WIDE_ABI = 8 };
    const bool wide = file->header.e_ident[EI_ABIVERSION] >= FIRST_WIDE_ABI;
    return file->header.e_flags >> (wide ? 8 : 0) & UINT8_MAX;
}

static uint32_t largest_block(uint32_t registers) {
    enum { QUARTER_REGISTERS = 16384, WARP = 32, LARGEST = 1024 };
    const uint64_t warp_registers = ROUND_UP(MAX((uint64_t)registers, 1), 8) * WARP;
    return (uint32_t)MIN(QUARTER_REGISTERS / warp_registers * 4 * WARP, LARGEST);
}

static lathe_status read_kernel(const cubin *file, const char *symbol, size_t symbol_index,
                                program_image *image) {
    kernel_record *kernel;
    TRY(image_add_kernel(image, symbol, strlen(symbol), &kernel));
    kernel_limits *limits = &kernel->limits;
    Elf64_Shdr section;
    if (find_section(file, ".nv.info.", symbol, &section))
        TRY(read_kernel_attributes(contents(file, section), kernel));
    if (find_section(file, ".nv.shared.", symbol, &section)) {
        limits->shared_bytes = (uint32_t)section.sh_size;
        if (limits->shared_bytes >= RESERVED_SHARED_BYTES && target_of(file) >= 90)
            limits->shared_bytes -= RESERVED_SHARED_BYTES;
    }
    if (find_section(file, ".nv.info", "", &section)) {
        uint64_t kind;
        for (byte_reader in = contents(file, section), value; next_attribute(&in, &kind, &value);) {
            const bool ours = read_u32(&value) == symbol_index;
            if (ours && kind == ATTRIBUTE_REGISTERS)
                limits->registers = read_u32(&value);
            if (ours && kind == ATTRIBUTE_STACK_SIZE)
                limits->private_bytes = read_u32(&value);
        }
    }
    const uint32_t largest = largest_block(limits->registers);
    if (!limits->max_block_size || limits->max_block_size > largest)
        limits->max_block_size = largest;
    return LATHE_OK;
}

lathe_status cubin_inspect(const void *bytes, size_t size, program_image *image) {
    cubin file = {.bytes = bytes, .size = size};
    TRY(check_layout(&file));
    Elf64_Shdr table;
    if (!find_section(&file, ".symtab", "", &table))
        return DAMAGED("it has no symbols");
    byte_reader symbols = contents(&file, table);
    const void *entry;
    for (size_t i = 0; (entry = read_bytes(&symbols, sizeof(Elf64_Sym))); i++) {
        Elf64_Sym symbol;
        memcpy(&symbol, entry, sizeof symbol);
        if (ELF64_ST_TYPE(symbol.st_info) != STT_FUNC || !(symbol.st_other & SYMBOL_IS_KERNEL) ||
            symbol.st_shndx == SHN_UNDEF)
            continue;
        if (image->kernel_count >= file.header.e_shnum)
            return DAMAGED("it has more kernels than sections");
        TRY(read_kernel(&file, string_at(&file, table.sh_link, symbol.st_name), i, image));
    }
    image->listed = true;
    image->relocatable = file.header.e_type == ET_REL;
    if (image->format == LATHE_FORMAT_CUBIN && !image->built_for.size)
        text_format(&image->built_for, "sm_%u", target_of(&file));
    return LATHE_OK;
}

void cubin_list_symbols(const text *code, text *defined, text *needed) {
    cubin file = {.bytes = (const unsigned char *)code->data, .size = code->size};
    Elf64_Shdr table;
    if (check_layout(&file) != LATHE_OK || !find_section(&file, ".symtab", "", &table))
        return;
    byte_reader symbols = contents(&file, table);
    for (const void *entry; (entry = read_bytes(&symbols, sizeof(Elf64_Sym)));) {
        Elf64_Sym symbol;
        memcpy(&symbol, entry, sizeof symbol);
        const char *name = string_at(&file, table.sh_link, symbol.st_name);
        const int binding = ELF64_ST_BIND(symbol.st_info);
        if (binding == STB_LOCAL || !*name || symbol.st_shndx == SHN_COMMON)
            continue;
        if (symbol.st_shndx != SHN_UNDEF)
            text_add_item(defined, "%s%s", binding == STB_WEAK ? "?" : "", name);
        else if (binding == STB_GLOBAL && ELF64_ST_TYPE(symbol.st_info) == STT_FUNC)
            text_add_item(needed, "%s", name);
    }
}

lathe_status fatbin_inspect(const void *bytes, size_t size, program_image *image) {
    enum { HEADER_SIZE = 16, MEMBER_CUBIN = 2 };
    static const uint32_t magic = 0xba55ed50;
    byte_reader in = {bytes, size, false};
    if (read_u32(&in) != magic)
        return FAIL(LATHE_ERROR_INVALID, "it is not a fatbin: it lacks the header of one");
    const uint32_t header_size = read_u32(&in) >> 16;
    const uint64_t members_size = read_number(&in, sizeof(uint64_t));
    read_bytes(&in, (uint64_t)header_size - HEADER_SIZE);
    in.failed |= !members_size || members_size > in.size;
    in.size = MIN(in.size, members_size);
    while (in.size && !in.failed) {
        const uint32_t kind = read_u32(&in) & UINT16_MAX, member_header_size = read_u32(&in);
        const uint64_t member_size = read_number(&in, sizeof(uint64_t));
        read_bytes(&in, (uint64_t)member_header_size - HEADER_SIZE);
        const void *member = read_bytes(&in, member_size);
        if (member && !image->listed && kind == MEMBER_CUBIN && member_size > SELFMAG &&
            memcmp(member, ELFMAG, SELFMAG) == 0)
            TRY(cubin_inspect(member, member_size, image));
    }
    if (in.failed)
        return FAIL(LATHE_ERROR_INVALID,
                    "the fatbin is damaged or cut short: its members do not fit its %zu bytes",
                    size);
    return LATHE_OK;
}

lathe_status cuda_inspect(program_image *image) {
    const text *code = &image->code;
    if (image->format == LATHE_FORMAT_LIBRARY) {
        image->relocatable = true;
        return library_inspect(code->data, code->size);
    }
    if (image->format == LATHE_FORMAT_PTX)
        return ptx_inspect(code->data, code->size, image);
    return (image->format == LATHE_FORMAT_CUBIN ? cubin_inspect
                                                : fatbin_inspect)(code->data, code->size, image);
}
