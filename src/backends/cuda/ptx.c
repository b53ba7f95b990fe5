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
