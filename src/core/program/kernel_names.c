#include "core/program/kernel_names.h"

#include <ctype.h>
#include <stdlib.h>
#include <string.h>

static bool take(const char **at, char wanted) {
    if (**at != wanted)
        return false;
    ++*at;
    return true;
}

static bool read_identifier(const char **at, text *name) {
    if (!isdigit((unsigned char)**at))
        return false;
    char *start;
    const size_t length = strtoul(*at, &start, 10);
    if (strnlen(start, length) < length)
        return false;
    /* An anonymous namespace, and the one that NVRTC puts around what is static. */
    if (!starts_with(start, "_GLOBAL__N") && !starts_with(start, "_INTERNAL_"))
        text_append(name, start, length);
    *at = start + length;
    return true;
}

static bool read_template_argument(const char **at, text *name) {
    static const char *const builtins['z' + 1] = {
        ['a'] = "signed char", ['b'] = "bool",
        ['c'] = "char",        ['d'] = "double",
        ['f'] = "float",       ['h'] = "unsigned char",
        ['i'] = "int",         ['j'] = "unsigned",
        ['l'] = "long",        ['m'] = "unsigned long",
        ['s'] = "short",       ['t'] = "unsigned short",
        ['x'] = "long long",   ['y'] = "unsigned long long",
    };
    const bool literal = take(at, 'L');
    const unsigned char code = (unsigned char)**at;
    if (code > 'z' || !builtins[code])
        return !literal && read_identifier(at, name);
    ++*at;
    if (!literal) {
        text_add(name, builtins[code]);
        return true;
    }
    if (take(at, 'n'))
        text_add(name, "-");
    const size_t digits = strspn(*at, "0123456789");
    if (code == 'b')
        text_add(name, **at == '0' ? "false" : "true");
    else
        text_append(name, *at, digits);
    *at += digits;
    return take(at, 'E');
}

static bool read_name(const char *at, text *name) {
    const bool nested = take(&at, 'N');
    size_t before = name->size;
    do {
        if (name->size > before)
            text_add(name, "::");
        before = name->size;
        take(&at, 'L'); /* static */
        if (!read_identifier(&at, name))
            return false;
    } while (nested && *at != 'E' && *at != 'I');
    if (!take(&at, 'I'))
        return true;
    for (const char *separator = "<"; !take(&at, 'E'); separator = ", ") {
        text_add(name, separator);
        if (!read_template_argument(&at, name))
            return false;
    }
    text_add(name, ">");
    return true;
}

/* Relocatable code makes a static symbol unique as "__nv_static_", a length, "_", that many
 * characters and "_". */
static const char *skip_static_prefix(const char *symbol) {
    if (!starts_with(symbol, "__nv_static_"))
        return symbol;
    char *rest;
    const size_t length = strtoul(symbol + strlen("__nv_static_"), &rest, 10);
    return length < strlen(rest) && length + 2 < strlen(rest) ? rest + length + 2 : symbol;
}

bool demangle_name(const char *symbol, text *name) {
    const size_t start = name->size;
    symbol = skip_static_prefix(symbol);
    if (starts_with(symbol, "_Z") && read_name(symbol + strlen("_Z"), name))
        return true;
    text_truncate(name, start);
    return false;
}

bool names_match(const char *a, const char *b) {
    take(&a, '&');
    take(&b, '&');
    for (;; a++, b++) {
        a += strspn(a, " ");
        b += strspn(b, " ");
        if (*a != *b || !*a)
            return *a == *b;
    }
}

const char *image_instance_symbol(const program_image *image, const char *name) {
    for (const char *item = NULL; (item = text_next_item(&image->instances, item));) {
        const char *symbol = text_next_item(&image->instances, item);
        if (!symbol || names_match(item, name))
            return symbol;
        item = symbol;
    }
    return NULL;
}

/* Compressed code shows no symbols, so this is the one that the name most likely has. */
static void mangle_variable(const char *name, text *symbol) {
    text_add(symbol, "_ZN");
    for (; *name; name += strspn(name, ": ")) {
        const int length = (int)strcspn(name, ": ");
        text_format(symbol, "%d%.*s", length, length, name);
        name += length;
    }
    text_add(symbol, "E");
}

static bool is_symbol_part(char c) {
    return isalnum((unsigned char)c) || c == '_' || c == '$';
}

/* Both binaries and PTX hold their symbols as plain words. */
static bool find_mangled(const text *code, const char *name, text *symbol) {
    text plain = {0};
    bool found = false;
    const char *start = text_string(code), *end = start + code->size;
    for (const char *at = start; !found && (at = memchr(at, '_', (size_t)(end - at)));) {
        const char *word = at;
        while (at < end && is_symbol_part(*at))
            at++;
        if (word > start && is_symbol_part(word[-1]))
            continue;
        text_truncate(symbol, 0);
        text_truncate(&plain, 0);
        text_append(symbol, word, (size_t)(at - word));
        const char *bare = skip_static_prefix(text_string(symbol));
        found = names_match(demangle_name(bare, &plain) ? text_string(&plain) : bare, name);
    }
    symbol->failed |= plain.failed;
    text_free(&plain);
    if (!found)
        text_truncate(symbol, 0);
    return found;
}

lathe_status image_global_symbol(const program_image *image, const char *name, text *symbol) {
    name += starts_with(name, "::") ? strlen("::") : 0;
    const bool found = find_mangled(&image->code, name, symbol);
    if (!found && strstr(name, "::"))
        mangle_variable(name, symbol);
    else if (!found)
        text_add(symbol, name);
    return text_status(symbol);
}

static const char *instance_of(const program_image *image, const char *symbol) {
    for (const char *item = NULL; (item = text_next_item(&image->instances, item));) {
        const char *its_symbol = text_next_item(&image->instances, item);
        if (!its_symbol)
            break;
        if (strcmp(its_symbol, symbol) == 0)
            return item + (*item == '&');
        item = its_symbol;
    }
    return NULL;
}

static int by_name(const void *a, const void *b) {
    return strcmp(text_string(&((const kernel_record *)a)->name),
                  text_string(&((const kernel_record *)b)->name));
}

static lathe_status sort_kernels(program_image *image) {
    for (size_t i = 0; i < image->kernel_count; i++)
        TRY(text_status(&image->kernels[i].name));
    if (image->kernel_count)
        qsort(image->kernels, image->kernel_count, sizeof *image->kernels, by_name);
    return LATHE_OK;
}

lathe_status image_name_kernels(program_image *image, const char *clash_prefix) {
    kernel_record *kernels = image->kernels;
    for (size_t i = 0; i < image->kernel_count; i++) {
        const char *symbol = text_string(&kernels[i].symbol);
        const char *instance = instance_of(image, symbol);
        text *name = &kernels[i].name;
        if (instance || !demangle_name(symbol, name))
            text_add(name, instance ? instance : symbol);
        const size_t skipped = strlen(clash_prefix);
        if (name->size > skipped && starts_with(name->data, clash_prefix)) {
            memmove(name->data, name->data + skipped, name->size - skipped);
            text_truncate(name, name->size - skipped);
        }
    }
    TRY(sort_kernels(image));
    for (size_t first = 0, end = 0; first < image->kernel_count; first = end) {
        while (end < image->kernel_count && by_name(&kernels[first], &kernels[end]) == 0)
            end++;
        for (size_t i = first; i < end && end - first > 1; i++) {
            text_truncate(&kernels[i].name, 0);
            text_add(&kernels[i].name, text_string(&kernels[i].symbol));
        }
    }
    return sort_kernels(image);
}
