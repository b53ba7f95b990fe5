/* Kernel signatures from PTX, which unlike a cubin tells a float from an integer. */
#include "backends/cuda/inspect.h"

#include <ctype.h>
#include <string.h>

typedef struct lexer {
    const char *at, *end;
    const char *token;
    size_t length;
} lexer;

static bool is_word_part(char c) {
    return isalnum((unsigned char)c) || c == '_' || c == '$' || c == '%';
}

static bool skip_between(lexer *in, const char *opener, const char *closer) {
    const size_t left = (size_t)(in->end - in->at), length = strlen(opener);
    if (*in->at != *opener || left < length || memcmp(in->at, opener, length) != 0)
        return false;
    const char *found = memmem(in->at + length, left - length, closer, strlen(closer));
    in->at = found ? found + strlen(closer) : in->end;
    return true;
}

/* A word, with its dot if it has one, or a single character. */
static bool advance(lexer *in) {
    while (in->at < in->end) {
        if (isspace((unsigned char)*in->at))
            in->at++;
        else if (!skip_between(in, "//", "\n") && !skip_between(in, "/*", "*/") &&
                 !skip_between(in, "\"", "\""))
            break;
    }
    in->token = in->at;
    if (in->at < in->end && (*in->at++ == '.' || is_word_part(*in->token)))
        while (in->at < in->end && is_word_part(*in->at))
            in->at++;
    in->length = (size_t)(in->at - in->token);
    return in->length;
}

static bool is(const lexer *in, const char *word) {
    return in->length == strlen(word) && memcmp(in->token, word, in->length) == 0;
}

/* The token from `skip` on as a small decimal number, or 0. */
static uint32_t number(const lexer *in, size_t skip) {
    uint32_t value = 0;
    for (size_t i = skip; i < in->length; i++) {
        if (!isdigit((unsigned char)in->token[i]) || value > UINT16_MAX)
            return 0;
        value = 10 * value + (uint32_t)(in->token[i] - '0');
    }
    return value;
}

/* Up to the comma or the parenthesis that ends it: `.param .align 8 .b8 name[16]`. */
static param read_param(lexer *in) {
    param found = {PARAM_ANY, 0, ""};
    while (advance(in) && !is(in, ",") && !is(in, ")")) {
        if (in->length > 2 && in->token[0] == '.' && number(in, 2)) {
            const char letter = in->token[1];
            found.size = number(in, 2) / 8;
            found.kind = letter == 'f'                                         ? PARAM_FLOAT
                         : (letter == 'u' || letter == 's') && found.size != 2 ? PARAM_WORD
                                                                               : PARAM_ANY;
        } else if (is(in, "[") && advance(in)) {
            found.kind = PARAM_ANY;
            found.size *= number(in, 0);
        }
    }
    return found;
}

static lathe_status add_entry(program_image *image, const lexer *name, const param *params,
                              size_t count) {
    kernel_record *kernel = image_find_kernel(image, name->token, name->length);
    if (!kernel && image->listed)
        return LATHE_OK;
    if (!kernel)
        TRY(image_add_kernel(image, name->token, name->length, &kernel));
    if (!kernel->has_signature)
        TRY(record_set_signature(kernel, count));
    for (size_t i = 0; i < count && count == kernel->param_count; i++)
        if (!kernel->params[i].size || kernel->params[i].size == params[i].size)
            kernel->params[i] = params[i];
    return LATHE_OK;
}

/* After `.entry`. */
static lathe_status read_entry(lexer *in, program_image *image) {
    if (!advance(in))
        return LATHE_OK;
    const lexer name = *in;
    text params = {0};
    if (advance(in) && is(in, "("))
        while (!is(in, ")") && advance(in) && is(in, ".param")) {
            const param found = read_param(in);
            text_append(&params, &found, sizeof found);
        }
    lathe_status status = text_status(&params);
    if (status == LATHE_OK)
        status = add_entry(image, &name, (const void *)params.data, params.size / sizeof(param));
    text_free(&params);
    return status;
}

lathe_status ptx_inspect(const char *ptx, size_t size, program_image *image) {
    lexer in = {.at = ptx, .end = size ? ptx + size : ptx};
    if (!advance(&in) || !is(&in, ".version"))
        return FAIL(LATHE_ERROR_INVALID, "it is not PTX: it does not start with .version");
    while (advance(&in))
        if (is(&in, ".entry"))
            TRY(read_entry(&in, image));
    image->listed = true;
    return LATHE_OK;
}

/* A kernel, as far as it has been read. */
typedef struct load_survey {
    lexer name;
    bool waits, loads_early;
    text in_table; /* for each 64-bit register, whether it points into a variable of the module */
} load_survey;

static size_t wide_register(const lexer *in) {
    return bytes_start_with(in->token, in->length, "%rd") ? number(in, strlen("%rd")) : 0;
}

/* Up to its semicolon. The tables of cos() and its kin are loaded as read-only too, rightly. */
static void survey_statement(lexer *in, load_survey *kernel) {
    const bool is_move = is(in, "mov"), is_dependency = is(in, "griddepcontrol");
    bool read_only = false, from_table = false;
    size_t target = 0, operand = 0;
    while (advance(in) && !is(in, ";") && !is(in, ":") && (read_only || !is(in, "{"))) {
        const size_t index = wide_register(in);
        kernel->waits |= is_dependency && is(in, ".wait");
        read_only |= is(in, ".nc");
        operand += is(in, ",");
        if (!operand)
            target = index;
        else if (index)
            from_table |= index < kernel->in_table.size && kernel->in_table.data[index];
        else
            from_table |= is_move && (isalpha((unsigned char)*in->token) || *in->token == '_');
    }
    kernel->loads_early |= read_only && !from_table;
    if (!target || !from_table || read_only)
        return;
    while (kernel->in_table.size <= target && !kernel->in_table.failed)
        text_append(&kernel->in_table, "", 1);
    if (!kernel->in_table.failed)
        kernel->in_table.data[target] = 1;
}

void ptx_warn_of_early_loads(const char *ptx, size_t size, text *log) {
    lexer in = {.at = ptx, .end = ptx + size};
    load_survey kernel = {0};
    while (advance(&in)) {
        if (is(&in, ".entry") || is(&in, ".func")) {
            text_free(&kernel.in_table);
            kernel = (load_survey){.name = is(&in, ".entry") && advance(&in) ? in : (lexer){0}};
        } else if (kernel.name.length && isalpha((unsigned char)*in.token)) {
            survey_statement(&in, &kernel);
        }
        if (!kernel.name.length || !kernel.waits || !kernel.loads_early)
            continue;
        text_format(log,
                    "warning: kernel %.*s waits for the kernel ahead of it, but what it loads "
                    "through __restrict__ or __ldg() may be read before the wait; use "
                    "LATHE_RESTRICT and plain loads for data that an earlier kernel writes\n",
                    (int)kernel.name.length, kernel.name.token);
        kernel.name.length = 0;
    }
    text_free(&kernel.in_table);
}
