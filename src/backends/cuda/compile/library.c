/* Host object files and archives, which a linker would read past the end of. */
#include "backends/cuda/inspect.h"
#include "base/bytes.h"

#include <ar.h>
#include <elf.h>
#include <stdlib.h>
#include <string.h>

/* The table of sections comes last, so a file that is cut short has lost it. */
static bool object_is_whole(const void *bytes, size_t size) {
    Elf64_Ehdr header;
    if (size < sizeof header)
        return false;
    memcpy(&header, bytes, sizeof header);
    return header.e_shoff <= size && header.e_shnum * sizeof(Elf64_Shdr) <= size - header.e_shoff;
}

static bool archive_is_whole(const void *bytes, size_t size) {
    byte_reader in = {bytes, size, false};
    read_bytes(&in, SARMAG);
    while (in.size && !in.failed) {
        const struct ar_hdr *member = read_bytes(&in, sizeof *member);
        if (!member || memcmp(member->ar_fmag, ARFMAG, sizeof member->ar_fmag) != 0)
            return false;
        const uint64_t member_size = strtoull(member->ar_size, NULL, 10); /* ar_fmag ends it */
        read_bytes(&in, member_size);
        read_bytes(&in, in.size ? member_size % 2 : 0);
    }
    return !in.failed;
}

lathe_status library_inspect(const void *bytes, size_t size) {
    const bool archive = bytes_start_with(bytes, size, ARMAG);
    if (!archive && !bytes_start_with(bytes, size, ELFMAG))
        return FAIL(LATHE_ERROR_INVALID, "it is neither an object file nor an archive");
    if (!(archive ? archive_is_whole : object_is_whole)(bytes, size))
        return FAIL(LATHE_ERROR_INVALID, "the library is damaged or cut short");
    return LATHE_OK;
}
