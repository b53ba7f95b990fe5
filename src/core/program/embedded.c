#include "base/embedded.h"
#include "base/text.h"
#include "core/program/program.h"

#include <string.h>

lathe_status program_build_embedded(lathe_device *device, const lathe_program_desc *desc,
                                    const char *name, lathe_program **program,
                                    lathe_kernel **kernel, lathe_build_log **log) {
    *program = NULL;
    *kernel = NULL;
    lathe_program_desc whole = *desc;
    whole.source = embedded_text(desc->path);
    if (!whole.source)
        return FAIL(LATHE_ERROR_NOT_FOUND, "the library has no kernel file %s", desc->path);
    const size_t folder_length = strcspn(desc->path, "/") + 1;
    text headers = {0};
    for (const embedded_file *file = embedded_files; file->path; file++)
        if (file->text != whole.source && (strncmp(file->path, desc->path, folder_length) == 0 ||
                                           starts_with(file->path, "portable/")))
            text_append(&headers, &(lathe_header){strchr(file->path, '/') + 1, file->text},
                        sizeof(lathe_header));
    whole.headers = (const void *)headers.data;
    whole.header_count = headers.size / sizeof(lathe_header);
    whole.flags |= log ? 0 : LATHE_BUILD_QUIET;
    lathe_status status = text_status(&headers);
    if (status == LATHE_OK)
        status = device ? lathe_program_build(device, &whole, program, log)
                        : lathe_program_compile(&whole, program, log);
    text_free(&headers);
    if (status == LATHE_OK)
        status = lathe_program_kernel(*program, name, kernel);
    if (status != LATHE_OK) {
        lathe_program_release(*program);
        *program = NULL;
    }
    return status;
}
