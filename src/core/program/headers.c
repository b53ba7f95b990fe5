#include "core/program/headers.h"

#include "base/embedded.h"
#include "base/source/directive.h"
#include "base/source/source.h"
#include "base/system/file.h"

#include <errno.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>

enum { LARGEST_HEADER = 1 << 28, MAIN_SOURCE = 0 };
static const size_t nowhere = SIZE_MAX;

/* An #include whose header was found. */
typedef struct inclusion {
    size_t start, end; /* in the including text */
    size_t file;
    bool ambiguous; /* a compiler might take another file for the name as written, or none */
} inclusion;

typedef struct source_file {
    enum { GIVEN, BUILT_IN, ON_DISK } origin;
    const char *name, *contents; /* borrowed, or in the texts below */
    text own_name, own_contents;
    text full_name; /* by which a rewritten #include reaches a file on disk */
    text inclusions;
    hash128 identity; /* on disk */
    bool reached, scanned;
    bool copied;       /* on disk, yet handed over in memory */
    bool needs_folder; /* it names headers in ways that cannot be rewritten */
} source_file;

typedef struct walk {
    const program_backend *programs;
    const text *folders, *system_folders;
    header_set *set;
    text macro_names; /* a list: the header names that macros stand for */
    text aliases;     /* an array of inclusions, each starting at its name in that list */
    bool has_macro_includes, may_wait, failed;
} walk;

#define ITEMS(type, array) ((type *)(void *)(array).data)
#define ITEM_COUNT(type, array) ((array).size / sizeof(type))

/* The file moves when another is added. */
static source_file *file_at(const walk *state, size_t index) {
    return ITEMS(source_file, state->set->files) + index;
}

static size_t file_count(const walk *state) {
    return ITEM_COUNT(source_file, state->set->files);
}

static void free_file(source_file *file) {
    text_free(&file->own_name);
    text_free(&file->own_contents);
    text_free(&file->full_name);
    text_free(&file->inclusions);
}

/* Takes over the file's texts. */
static size_t add_file(walk *state, source_file file) {
    file.name = file.name ? file.name : text_string(&file.own_name);
    file.contents = file.contents ? file.contents : text_string(&file.own_contents);
    state->failed |= file.own_name.failed || file.own_contents.failed;
    text_append(&state->set->files, &file, sizeof file);
    if (!state->set->files.failed)
        return file_count(state) - 1;
    free_file(&file);
    state->failed = true;
    return nowhere;
}

static void set_contents(walk *state, source_file *file, text contents) {
    state->failed |= contents.failed;
    text_free(&file->own_contents);
    file->own_contents = contents;
    file->contents = text_string(&contents);
}

static size_t find_in_memory(const walk *state, const char *name) {
    for (size_t i = MAIN_SOURCE + 1; i < file_count(state); i++)
        if (file_at(state, i)->origin != ON_DISK && strcmp(file_at(state, i)->name, name) == 0)
            return i;
    return nowhere;
}

static bool find_beside(const char *neighbour, const char *name, char path[PATH_MAX]) {
    return path_format(path, "%.*s%s", (int)(path_name(neighbour) - neighbour), neighbour, name) &&
           is_file(path);
}

static bool find_in_folders(const text *folders, const char *name, char path[PATH_MAX]) {
    for (const char *folder = NULL; (folder = text_next_item(folders, folder));)
        if (path_format(path, "%s/%s", folder, name) && is_file(path))
            return true;
    return false;
}

/* The folder is part of it, since it decides what a linked file's own includes mean. */
static hash128 identify(const char *path) {
    char folder[PATH_MAX];
    struct stat file = {0}, parent = {0};
    if (stat(path, &file) != 0 || !path_folder(folder, path) || stat(folder, &parent) != 0)
        return (hash128){0};
    const uint64_t numbers[] = {file.st_dev, file.st_ino, parent.st_dev, parent.st_ino};
    return hash_bytes(numbers, sizeof numbers);
}

static size_t open_file(walk *state, const char *path) {
    source_file file = {ON_DISK, .identity = identify(path)};
    for (size_t i = 0; i < file_count(state); i++)
        if (file_at(state, i)->origin == ON_DISK &&
            hash_equal(file_at(state, i)->identity, file.identity))
            return i;
    text_add(&file.own_name, path);
    const int error = file_read(path, LARGEST_HEADER, &file.own_contents);
    state->failed |= error == ENOMEM;
    /* What cannot be read, or is no text, is for the compiler to complain of. */
    if (error || (strlen(text_string(&file.own_contents)) < file.own_contents.size &&
                  !source_is_wide(file.own_contents.data, file.own_contents.size)))
        text_truncate(&file.own_contents, 0);
    return add_file(state, file);
}

static size_t open_stand_in(walk *state, const char *name) {
    source_file file = {.origin = BUILT_IN};
    if (!state->programs->stand_in || !state->programs->stand_in(name, &file.own_contents))
        return nowhere;
    text_add(&file.own_name, name);
    return add_file(state, file);
}

/* The rule. A header of the compiler's own, or one that is missing, gives no file. */
static inclusion resolve(walk *state, size_t from, const char *name, bool quoted, bool *system) {
    const source_file *includer = file_at(state, from);
    char path[PATH_MAX];
    size_t file = find_in_memory(state, name);
    if (file != nowhere || includer->origin == BUILT_IN)
        return (inclusion){.file = file};
    if (*name == '/')
        return (inclusion){.file = is_file(name) ? open_file(state, name) : nowhere};
    if (quoted && includer->origin == GIVEN && from != MAIN_SOURCE &&
        path_format(path, "%.*s%s", (int)(path_name(includer->name) - includer->name),
                    includer->name, name) &&
        (file = find_in_memory(state, path)) != nowhere)
        return (inclusion){.file = file, .ambiguous = true};

    const bool in_memory = includer->origin == GIVEN;
    const bool beside = quoted && find_beside(includer->name, name, path);
    if (beside && !in_memory)
        return (inclusion){.file = open_file(state, path)};
    char listed[PATH_MAX];
    if (find_in_folders(state->folders, name, listed)) {
        const hash128 identity = identify(listed);
        const bool rivalled = (beside && !hash_equal(identify(path), identity)) ||
                              (is_file(name) && !hash_equal(identify(name), identity));
        return (inclusion){.file = open_file(state, listed), .ambiguous = rivalled};
    }
    if (beside)
        return (inclusion){.file = open_file(state, path), .ambiguous = true};
    *system = find_in_folders(state->system_folders, name, path);
    /* "math.h" may well be the program's own, where <math.h> is not. */
    const bool is_own = quoted && is_file(name);
    if (*system || (!is_own && (file = open_stand_in(state, name)) != nowhere))
        return (inclusion){.file = file};
    return (inclusion){.file = is_file(name) ? open_file(state, name) : nowhere, .ambiguous = true};
}

static inclusion follow(walk *state, size_t from, const char *name, bool quoted) {
    bool system = false;
    const inclusion found = resolve(state, from, name, quoted, &system);
    if (found.file != nowhere) {
        file_at(state, found.file)->reached = true;
        system = file_at(state, found.file)->origin == BUILT_IN && !starts_with(name, "lathe/");
    }
    if (system && file_at(state, from)->origin != BUILT_IN)
        text_add_item(&state->set->library_names, "%s", name);
    return found;
}

static void clean_file(walk *state, source_file *file) {
    const size_t size = strlen(file->contents);
    text clean = {0};
    if (source_is_wide(file->contents, size))
        text_add(&clean, "#error \"this header is UTF-16 or UTF-32 text; save it as UTF-8\"\n");
    else if (!source_is_clean(file->contents, size))
        text_append(&clean, file->contents, size);
    else
        return;
    source_clean(&clean);
    set_contents(state, file, clean);
    file->copied = file->origin == ON_DISK;
}

static bool mentions_waiting(const char *source) {
    return strstr(source, "lathe_dependent_wait") || strstr(source, "griddepcontrol") ||
           strstr(source, "GridDependencySynchronize");
}

static void scan_file(walk *state, size_t index) {
    file_at(state, index)->scanned = true;
    if (file_at(state, index)->origin == BUILT_IN)
        return;
    clean_file(state, file_at(state, index));
    const char *source = file_at(state, index)->contents;
    const size_t size = strlen(source);
    state->may_wait |= mentions_waiting(source);
    directive found;
    for (size_t at = 0; directive_find(source, size, at, &found); at = found.end) {
        if (found.kind == DIRECTIVE_INCLUDE) {
            inclusion next = follow(state, index, found.name, source[found.end - 1] == '"');
            next.start = found.start;
            next.end = found.end;
            if (next.file != nowhere)
                text_append(&file_at(state, index)->inclusions, &next, sizeof next);
        } else if (found.kind == DIRECTIVE_NAME_MACRO) {
            text_add_item(&state->macro_names, "%s", found.name);
        } else if (found.kind == DIRECTIVE_PROBE) {
            state->set->has_probes = file_at(state, index)->needs_folder = true;
        } else if (found.kind == DIRECTIVE_UNKNOWABLE && source[found.start] != '_') {
            state->has_macro_includes = file_at(state, index)->needs_folder = true;
        }
    }
    state->failed |= file_at(state, index)->inclusions.failed;
}

static void note_defines(walk *state, const char *const *defines) {
    for (; defines && *defines; defines++) {
        state->may_wait |= mentions_waiting(*defines);
        const char *value = strchr(*defines, '=');
        if (value && (value[1] == '"' || value[1] == '<'))
            text_add_item(&state->macro_names, "%.*s", (int)strcspn(value + 2, "\">"), value + 2);
    }
}

/* `#include MACRO` may mean any header in memory, or any name that a macro stands for. */
static void scan_files(walk *state) {
    size_t next_name = 0;
    for (bool busy = true; busy && !state->failed;) {
        busy = false;
        for (size_t i = 0; i < file_count(state); i++) {
            const source_file *file = file_at(state, i);
            if (!file->scanned && (file->reached || state->has_macro_includes)) {
                scan_file(state, i);
                busy = true;
            }
        }
        for (; state->has_macro_includes && next_name < state->macro_names.size; busy = true) {
            const char *name = state->macro_names.data + next_name;
            inclusion alias = follow(state, MAIN_SOURCE, name, true);
            alias.start = next_name;
            if (alias.file != nowhere && *name != '/' && !strstr(name, ".."))
                text_append(&state->aliases, &alias, sizeof alias);
            next_name += strlen(name) + 1;
        }
    }
}

static bool must_rewrite(const walk *state, const inclusion *each) {
    return each->ambiguous || file_at(state, each->file)->copied;
}

/* A path that an #include cannot spell leaves only a copy. */
static void find_full_name(source_file *file) {
    char folder[PATH_MAX], real[PATH_MAX];
    if (path_folder(folder, file->name) && realpath(folder, real))
        text_format(&file->full_name, "%s/%s", real, path_name(file->name));
    file->copied |= !file->full_name.size || strpbrk(file->full_name.data, "\"\\\n\r");
}

static void choose_copies(walk *state) {
    for (size_t i = 0; i < file_count(state); i++)
        if (file_at(state, i)->origin == ON_DISK)
            find_full_name(file_at(state, i));
    for (bool changed = true; changed;) {
        changed = false;
        for (size_t i = file_count(state); i-- > 0;) {
            source_file *file = file_at(state, i);
            for (size_t j = 0; j < ITEM_COUNT(inclusion, file->inclusions); j++)
                if (file->origin == ON_DISK && !file->copied &&
                    must_rewrite(state, &ITEMS(inclusion, file->inclusions)[j]))
                    changed = file->copied = true;
        }
    }
    for (size_t i = 0; i < file_count(state); i++) {
        source_file *file = file_at(state, i);
        state->failed |= file->full_name.failed;
        if (file->copied) {
            text_truncate(&file->full_name, 0);
            text_format(&file->full_name, "lathe-copy-%zu/%s", i, path_name(file->name));
            state->failed |= file->full_name.failed;
        }
    }
}

static const char *full_name(const source_file *file) {
    return file->origin == ON_DISK ? text_string(&file->full_name) : file->name;
}

/* A copy has left its folder, so it names all its headers in full. */
static void rewrite(walk *state, source_file *file) {
    text out = {0};
    size_t done = 0;
    if (file->copied)
        source_add_line_marker(&out, 1, file->name);
    for (size_t i = 0; i < ITEM_COUNT(inclusion, file->inclusions); i++) {
        const inclusion *each = &ITEMS(inclusion, file->inclusions)[i];
        if (!file->copied && !must_rewrite(state, each))
            continue;
        text_append(&out, file->contents + done, each->start - done);
        done = each->end;
        for (size_t lines = source_count_lines(file->contents + each->start, file->contents + done);
             lines; lines--)
            text_add(&out, "\n");
        text_format(&out, "#include \"%s\"", full_name(file_at(state, each->file)));
    }
    if (file->copied || done) {
        text_add(&out, file->contents + done);
        set_contents(state, file, out);
    }
}

/* A macro's name cannot be rewritten, so a header of that name leads to the right file. */
static void add_aliases(walk *state) {
    for (size_t i = 0; i < ITEM_COUNT(inclusion, state->aliases); i++) {
        const inclusion *each = &ITEMS(inclusion, state->aliases)[i];
        const char *name = state->macro_names.data + each->start;
        if (!must_rewrite(state, each) || find_in_memory(state, name) != nowhere)
            continue;
        source_file alias = {.origin = GIVEN};
        text_add(&alias.own_name, name);
        text_format(&alias.own_contents, "#include \"%s\"\n",
                    full_name(file_at(state, each->file)));
        add_file(state, alias);
    }
}

/* A file in the folders takes the place of a C header of ours, but not of <lathe/kernel.h>. */
static void add_built_in_headers(walk *state) {
    const char *libc = state->programs->libc_folder;
    for (const embedded_file *file = embedded_files; file->path; file++) {
        char path[PATH_MAX];
        const bool is_libc = libc && starts_with(file->path, libc);
        const char *name = file->path + (is_libc ? strlen(libc) : 0);
        if ((is_libc ? !find_in_folders(state->folders, name, path)
                     : starts_with(name, "lathe/")) &&
            find_in_memory(state, name) == nowhere)
            add_file(state, (source_file){BUILT_IN, .name = name, .contents = file->text});
    }
}

static void hand_over(walk *state, text *added_folders) {
    header_set *set = state->set;
    for (size_t i = MAIN_SOURCE + 1; i < file_count(state); i++) {
        const source_file *file = file_at(state, i);
        char folder[PATH_MAX];
        if (file->origin != ON_DISK || file->copied)
            text_append(&set->headers, &(lathe_header){full_name(file), file->contents},
                        sizeof(lathe_header));
        set->has_copies |= file->copied;
        if (file->copied && file->needs_folder && path_folder(folder, file->name))
            text_add_item(added_folders, "%s", folder);
    }
}

lathe_status headers_settle(const program_backend *programs, const compiler_info *compiler,
                            const text *folders, compile_request *request, header_set *set,
                            text *added_folders) {
    walk state = {programs, folders, &compiler->system_folders, .set = set};
    add_file(&state, (source_file){GIVEN, .name = request->name, .contents = request->source->data,
                                   .reached = true});
    for (size_t i = 0; i < request->header_count; i++)
        add_file(&state, (source_file){GIVEN, .name = request->headers[i].name,
                                       .contents = request->headers[i].text});
    add_built_in_headers(&state);
    note_defines(&state, request->defines);
    note_defines(&state, request->options);
    scan_files(&state);
    choose_copies(&state);
    for (size_t i = 0; i < file_count(&state); i++)
        if (file_at(&state, i)->origin != ON_DISK || file_at(&state, i)->copied)
            rewrite(&state, file_at(&state, i));
    add_aliases(&state);
    hand_over(&state, added_folders);
    state.failed |= state.macro_names.failed || state.aliases.failed || set->headers.failed ||
                    set->library_names.failed || added_folders->failed;
    text_free(&state.macro_names);
    text_free(&state.aliases);
    if (state.failed)
        return FAIL_NO_HOST_MEMORY();
    if (file_at(&state, MAIN_SOURCE)->own_contents.size)
        request->source = &file_at(&state, MAIN_SOURCE)->own_contents;
    request->headers = ITEMS(lathe_header, set->headers);
    request->header_count = ITEM_COUNT(lathe_header, set->headers);
    request->library_names = &set->library_names;
    request->may_wait = state.may_wait || state.has_macro_includes;
    return LATHE_OK;
}

void headers_free(header_set *set) {
    for (size_t i = 0; i < ITEM_COUNT(source_file, set->files); i++)
        free_file(&ITEMS(source_file, set->files)[i]);
    text_free(&set->files);
    text_free(&set->headers);
    text_free(&set->library_names);
}
