#include "cache/includes.h"

#include "base/source/directive.h"
#include "base/system/file.h"
#include "base/util.h"

#include <errno.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>

enum { LARGEST_HEADER = 1 << 28, MOST_PATHS = 1 << 20 };

/* Open addressing; all zeros is a vacant slot. */
typedef struct hash_set {
    hash128 *slots;
    size_t count, capacity;
} hash_set;

/* The first character of a pending item, before a header's index or a file's path. */
enum { IN_MEMORY = 'm', USER_FILE = 'u', SYSTEM_FILE = 's' };

typedef struct walk {
    const include_search *search;
    hash128 *key;
    include_findings *findings;
    hash_set seen;
    text pending; /* a list */
    text contents;
    bool out_of_memory;
} walk;

/* Keeps the first reason. */
#define GIVE_UP(state, ...)                                                                        \
    do {                                                                                           \
        if (!(state)->findings->unknowable)                                                        \
            snprintf((state)->findings->reason, sizeof(state)->findings->reason, __VA_ARGS__);     \
        (state)->findings->unknowable = true;                                                      \
    } while (0)

static hash128 *set_slot(const hash_set *set, hash128 item) {
    size_t index;
    memcpy(&index, item.bytes, sizeof index);
    for (;; index++) {
        hash128 *slot = &set->slots[index & (set->capacity - 1)];
        if (hash_equal(*slot, item) || hash_equal(*slot, (hash128){0}))
            return slot;
    }
}

static bool first_visit(walk *state, const void *name, size_t size) {
    hash_set *set = &state->seen;
    if (set->count >= MOST_PATHS) {
        GIVE_UP(state, "the headers have more than %d possible paths", MOST_PATHS);
        return false;
    }
    if (2 * set->count >= set->capacity) {
        hash_set grown = {.count = set->count, .capacity = MAX(4 * set->capacity, 64)};
        grown.slots = calloc(grown.capacity, sizeof *grown.slots);
        if (!grown.slots) {
            state->out_of_memory = true;
            return false;
        }
        for (size_t i = 0; i < set->capacity; i++)
            *set_slot(&grown, set->slots[i]) = set->slots[i];
        free(set->slots);
        *set = grown;
    }
    const hash128 item = hash_bytes(name, size);
    hash128 *slot = set_slot(set, item);
    if (hash_equal(*slot, item))
        return false;
    *slot = item;
    set->count++;
    return true;
}

static void visit_path(walk *state, char origin, const char *folder, const char *name) {
    const size_t start = state->pending.size;
    text_append(&state->pending, &origin, 1);
    if (*name != '/') {
        text_add(&state->pending, folder);
        text_add(&state->pending, "/");
    }
    text_append(&state->pending, name, strlen(name) + 1);
    if (!state->pending.failed &&
        !first_visit(state, state->pending.data + start, state->pending.size - start))
        text_truncate(&state->pending, start);
}

/* `folder` is the including file's, or NULL for text in memory. */
static void visit_name(walk *state, const directive *include, char origin, const char *folder) {
    const include_search *search = state->search;
    const char *name = include->name;
    bool exact = false, similar = false;
    for (size_t i = 0; i < search->header_count; i++) {
        if (strcmp(path_name(search->headers[i].name), path_name(name)) != 0)
            continue;
        similar = true;
        exact |= strcmp(search->headers[i].name, name) == 0;
        if (first_visit(state, &i, sizeof i))
            text_add_item(&state->pending, "%c%zu", IN_MEMORY, i);
    }
    if (exact ? folder || include->kind != DIRECTIVE_INCLUDE : similar && !folder)
        state->findings->indirect_headers = true;
    if (folder || *name == '/')
        visit_path(state, origin == SYSTEM_FILE ? SYSTEM_FILE : USER_FILE, folder, name);
    for (const char *dir = NULL; (dir = text_next_item(search->folders, dir));)
        visit_path(state, USER_FILE, dir, name);
    for (const char *dir = NULL; (dir = text_next_item(search->system_folders, dir));)
        visit_path(state, SYSTEM_FILE, dir, name);
}

static void note_unknowable(walk *state, const char *name, const char *start, size_t size) {
    enum { LONGEST_QUOTE = 60 };
    int length = 0;
    while ((size_t)length < MIN(size, LONGEST_QUOTE) && !strchr("\r\n", start[length]))
        length++;
    GIVE_UP(state, "%.200s has `%.*s`, whose meaning the key cannot follow", name, length, start);
    state->findings->indirect_headers = true;
}

static void scan(walk *state, const char *name, const char *source, size_t size, char origin,
                 const char *folder) {
    hash_add(state->key, source, size);
    directive found;
    /* A toolkit's headers run to megabytes, which every cache hit goes through. */
    bool (*const find)(const char *, size_t, size_t, directive *) =
        origin == SYSTEM_FILE ? directive_find_coarse : directive_find;
    for (size_t at = 0; find(source, size, at, &found); at = found.end) {
        if (found.kind == DIRECTIVE_INCLUDE || found.kind == DIRECTIVE_PROBE)
            visit_name(state, &found, origin, folder);
        else if (found.kind == DIRECTIVE_UNKNOWABLE && origin != SYSTEM_FILE)
            note_unknowable(state, name, source + found.start, size - found.start);
    }
}

/* Headers that include each other through ".." have endless spellings, but one identity. */
static bool first_spelling(walk *state, const struct stat *file, const char *folder) {
    struct stat parent;
    if (!strstr(folder, "/.") || stat(folder, &parent) != 0)
        return true;
    const uint64_t identity[] = {file->st_dev, file->st_ino, parent.st_dev, parent.st_ino};
    return first_visit(state, identity, sizeof identity);
}

static void scan_file(walk *state, char origin, const char *path) {
    struct stat status;
    if (stat(path, &status) != 0 || S_ISDIR(status.st_mode))
        return;
    char folder[PATH_MAX];
    state->findings->reads_files = true;
    text_truncate(&state->contents, 0);
    /* Reading a pipe would take its text away from the compiler. */
    const int error = S_ISREG(status.st_mode) && path_folder(folder, path)
                          ? file_read(path, LARGEST_HEADER, &state->contents)
                          : EINVAL;
    if (error) {
        GIVE_UP(state, "the header %.200s %s", path,
                error == EINVAL  ? "is not a regular file"
                : error == EFBIG ? "passes 256 MiB"
                                 : "cannot be read");
        return;
    }
    hash_add_string(state->key, path);
    if (first_spelling(state, &status, folder))
        scan(state, path, state->contents.data, state->contents.size, origin, folder);
    else
        hash_add(state->key, state->contents.data, state->contents.size);
}

lathe_status includes_hash(const char *source, size_t size, const include_search *search,
                           hash128 *key, include_findings *findings) {
    *findings = (include_findings){0};
    walk state = {.search = search, .key = key, .findings = findings};
    scan(&state, "the source", source, size, IN_MEMORY, NULL);
    for (size_t next = 0; next < state.pending.size && !state.pending.failed;) {
        char item[PATH_MAX]; /* a copy, since scanning moves the list */
        const bool fits = path_format(item, "%s", state.pending.data + next);
        next += strlen(state.pending.data + next) + 1;
        if (!fits) {
            GIVE_UP(&state, "a header's path is too long");
        } else if (item[0] == IN_MEMORY) {
            const lathe_header *header = &search->headers[strtoul(item + 1, NULL, 10)];
            hash_add_string(key, header->name);
            scan(&state, header->name, header->text, strlen(header->text), IN_MEMORY, NULL);
        } else {
            scan_file(&state, item[0], item + 1);
        }
    }
    const bool failed = state.out_of_memory || state.pending.failed || state.contents.failed;
    free(state.seen.slots);
    text_free(&state.pending);
    text_free(&state.contents);
    return failed ? FAIL_NO_HOST_MEMORY() : LATHE_OK;
}

/* A folder's name may run to the next space, or to the option's end. */
static bool add_option_folder(const char *name, text *folders) {
    char word[PATH_MAX];
    const bool has_word = path_format(word, "%.*s", (int)strcspn(name, " \t"), name);
    text_add_item(folders, "%s", word);
    if (strcmp(word, name) != 0)
        text_add_item(folders, "%s", name);
    return has_word && (is_folder(word) || is_folder(name));
}

static bool reads_other_files(const char *word) {
    static const char *const prefixes[] = {
        "@",         "-i",       "--include", "--imacros",      "--pre-include",
        "--sysroot", "-Xclang",  "-Wp,",      "-optf",          "-pch",
        "--pch",     "-use-pch", "--use-pch", "--options-file", "-fmod",
        "-fprofile",
    };
    for (size_t i = 0; i < COUNT_OF(prefixes); i++)
        if (starts_with(word, prefixes[i]))
            return true;
    return false;
}

const char *includes_from_options(const char *const *options, text *folders) {
    const char *obscure = NULL;
    bool folder_follows = false;
    for (; options && *options; options++) {
        directive found; /* as in -DSTAMP=__TIME__ */
        bool known = !directive_find(*options, strlen(*options), 0, &found);
        for (const char *word = *options; *(word += strspn(word, " \t"));
             word += strcspn(word, " \t")) {
            const char *name = folder_follows            ? word
                               : starts_with(word, "-I") ? word + strlen("-I")
                               : starts_with(word, "--include-path")
                                   ? word + strlen("--include-path")
                                   : NULL;
            if (name && *name == '=')
                name++;
            folder_follows = name && strcspn(name, " \t") == 0;
            if (!folder_follows)
                known &= name ? add_option_folder(name, folders) : !reads_other_files(word);
        }
        obscure = obscure || known ? obscure : *options;
    }
    return obscure;
}
