/* The files of a build, read and told apart. */
#pragma once

#include "backends/program.h"

typedef struct program_input {
    const char *name;
    bool from_file;
    lathe_format format;
    text contents; /* for the caller to free, after a failure too */
} program_input;

/* `format` may be LATHE_FORMAT_AUTO. */
lathe_status input_read(const lathe_input *given, lathe_format format, program_input *input);

/* Refuses source or PTX that is not text, and makes the rest clean (base/source/source.h). */
lathe_status input_clean_text(program_input *input);
