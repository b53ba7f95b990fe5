#include "base/source/directive.h"

#include <ctype.h>
#include <string.h>

enum { END = -1, WORD_SIZE = 24, LONGEST_RAW_DELIMITER = 16 };

typedef struct cursor {
    const char *start, *at, *end;
} cursor;

static bool is_line_end(int c) {
    return c == '\n' || c == '\r';
}

/* Compilers take a NUL for a space. */
static bool is_blank(int c) {
    return c == ' ' || c == '\t' || c == '\f' || c == '\v' || c == '\0';
}

static bool is_word_part(int c) {
    return c == '_' || (c != END && isalnum((unsigned char)c));
}

/* The next character, past any backslashes that join lines. */
static int peek(cursor *in) {
    while (in->at < in->end && *in->at == '\\') {
        const char *next = in->at + 1;
        while (next < in->end && is_blank(*next))
            next++;
        if (next == in->end || !is_line_end(*next))
            break;
        in->at = next + (*next == '\r' && next + 1 < in->end && next[1] == '\n' ? 2 : 1);
    }
    return in->at < in->end ? (unsigned char)*in->at : END;
}

static int take(cursor *in) {
    const int c = peek(in);
    in->at += c != END;
    return c;
}

static bool take_if(cursor *in, int wanted) {
    return peek(in) == wanted && take(in) == wanted;
}

/* Whether only joined lines lie between a star and the slash. */
static bool follows_star(const char *body, const char *slash) {
    const char *star = slash;
    while (star > body && star[-1] && strchr("\\ \t\r\n", star[-1]))
        star--;
    cursor between = {body, star, slash + 1};
    return star > body && star[-1] == '*' && peek(&between) == '/';
}

/* After a slash. False if it does not start a comment. */
static bool skip_comment(cursor *in) {
    if (take_if(in, '/')) {
        while (in->at < in->end && (*in->at != '\\' || peek(in) != END) && !is_line_end(*in->at))
            in->at++;
        return true;
    }
    if (!take_if(in, '*'))
        return false;
    for (const char *body = in->at;;) { /* slashes are rarer than stars */
        const char *slash = memchr(in->at, '/', (size_t)(in->end - in->at));
        in->at = slash ? slash + 1 : in->end;
        if (!slash || follows_star(body, slash))
            return true;
    }
}

static void skip_blanks(cursor *in) {
    for (;;) {
        cursor ahead = *in;
        const int c = take(&ahead);
        if (!is_blank(c) && !(c == '/' && skip_comment(&ahead)))
            return;
        *in = ahead;
    }
}

/* After the opening quote. As in a compiler, one that is not closed ends with its line. */
static void skip_literal(cursor *in, int quote) {
    while (peek(in) != END && !is_line_end(*in->at)) {
        const int c = take(in);
        if (c == quote)
            return;
        if (c == '\\' && !is_line_end(peek(in)))
            take(in);
    }
}

/* After R". False if it is malformed. */
static bool skip_raw_literal(cursor *in) {
    char closer[LONGEST_RAW_DELIMITER + 2] = ")";
    size_t length = 1;
    while (in->at < in->end && *in->at != '(' && length <= LONGEST_RAW_DELIMITER)
        closer[length++] = *in->at++;
    closer[length++] = '"';
    if (in->at == in->end || *in->at != '(')
        return false;
    const char *found = memmem(in->at, (size_t)(in->end - in->at), closer, length);
    in->at = found ? found + length : in->end;
    return found;
}

/* The start of the word or number that ends at `mark`, as far as a prefix or a number needs. */
static const char *token_before(const cursor *in, const char *mark) {
    const char *first = mark;
    while (first > in->start && mark - first < 80 &&
           (is_word_part((unsigned char)first[-1]) ||
            (*mark == '\'' && first[-1] == '\'' && first < mark && first - 1 > in->start &&
             isxdigit((unsigned char)first[-2]))))
        first--;
    return first;
}

static bool opens_raw_literal(const cursor *in, const char *quote) {
    const char *prefix = token_before(in, quote);
    const ptrdiff_t length = quote - prefix;
    return length && quote[-1] == 'R' &&
           (length == 1 || (length == 2 && strchr("uUL", *prefix)) ||
            (length == 3 && memcmp(prefix, "u8", 2) == 0));
}

static void read_word(cursor *in, char word[WORD_SIZE]) {
    size_t length = 0;
    for (; is_word_part(peek(in)); in->at++)
        if (length < WORD_SIZE - 1)
            word[length++] = *in->at;
    word[length] = '\0';
}

static directive_kind read_name(cursor *in, directive_kind kind, char name[PATH_MAX]) {
    skip_blanks(in);
    const int closer = take_if(in, '"') ? '"' : take_if(in, '<') ? '>' : END;
    if (closer == END)
        return DIRECTIVE_UNKNOWABLE;
    size_t length = 0;
    for (int c = take(in); c != closer; c = take(in)) {
        if (c <= 0 || is_line_end(c) || length == PATH_MAX - 1) {
            name[0] = '\0';
            return DIRECTIVE_UNKNOWABLE;
        }
        name[length++] = (char)c;
    }
    name[length] = '\0';
    /* Compilers disagree on whether a backslash separates folders. */
    return strchr(name, '\\') ? DIRECTIVE_UNKNOWABLE : kind;
}

/* After `#define`. It takes no text, so that the macro's value is scanned like any other. */
static bool read_name_macro(cursor in, directive *found) {
    char word[WORD_SIZE];
    skip_blanks(&in);
    read_word(&in, word);
    found->kind = read_name(&in, DIRECTIVE_NAME_MACRO, found->name);
    if (found->kind != DIRECTIVE_NAME_MACRO)
        found->name[0] = '\0';
    return found->kind == DIRECTIVE_NAME_MACRO;
}

/* After a `#`. */
static bool read_directive(cursor *in, directive *found) {
    char word[WORD_SIZE];
    skip_blanks(in);
    read_word(in, word);
    if (strcmp(word, "include") == 0) {
        found->kind = read_name(in, DIRECTIVE_INCLUDE, found->name);
        return true;
    }
    if (!strcmp(word, "include_next") || !strcmp(word, "import") || !strcmp(word, "embed")) {
        found->kind = read_name(in, DIRECTIVE_PROBE, found->name);
        return true;
    }
    if (strcmp(word, "define") == 0)
        return read_name_macro(*in, found);
    if (strcmp(word, "pragma") != 0)
        return false;
    skip_blanks(in);
    read_word(in, word);
    found->kind = DIRECTIVE_PRAGMA_ONCE;
    return strcmp(word, "once") == 0;
}

static bool may_name_builtin(char initial) {
    return initial == 'h' || initial == 'D' || initial == 'T' || initial == '\\';
}

/* After a word's first underscore. */
static bool read_builtin(cursor *in, directive *found) {
    char word[WORD_SIZE];
    if (!take_if(in, '_'))
        return false;
    read_word(in, word);
    found->kind = DIRECTIVE_UNKNOWABLE;
    if (!strcmp(word, "DATE__") || !strcmp(word, "TIME__") || !strcmp(word, "TIMESTAMP__"))
        return true;
    if (strcmp(word, "has_include") != 0 && strcmp(word, "has_include_next") != 0 &&
        strcmp(word, "has_embed") != 0)
        return false;
    skip_blanks(in);
    if (!take_if(in, '('))
        return false;
    found->kind = read_name(in, DIRECTIVE_PROBE, found->name);
    return true;
}

/* After a character that may start something. */
static bool read_token(cursor *in, directive *found) {
    const char *mark = in->at - 1;
    found->kind = DIRECTIVE_UNKNOWABLE;
    switch (*mark) {
    case '#': return read_directive(in, found);
    case '%': return take_if(in, ':') && read_directive(in, found);
    case '_': return read_builtin(in, found);
    case '?': return in->end - mark > 2 && mark[1] == '?' && (mark[2] == '=' || mark[2] == '/');
    case '/': skip_comment(in); return false;
    case '"':
        if (opens_raw_literal(in, mark))
            return !skip_raw_literal(in);
        skip_literal(in, '"');
        return false;
    default:
        if (!isdigit((unsigned char)*token_before(in, mark))) /* 1'000 opens nothing */
            skip_literal(in, '\'');
        return false;
    }
}

bool directive_find(const char *source, size_t size, size_t position, directive *found) {
    static const bool starts_token[UCHAR_MAX + 1] = {
        ['#'] = true, ['%'] = true, ['_'] = true,  ['?'] = true,
        ['/'] = true, ['"'] = true, ['\''] = true,
    };
    if (position >= size)
        return false;
    found->name[0] = '\0';
    for (const char *at = source + position, *end = source + size; at < end;) {
        if (!starts_token[(unsigned char)*at++])
            continue;
        /* Most underscores are inside names. */
        if (at[-1] == '_' && end - at > 1 && *at != '\\' &&
            (*at != '_' || !may_name_builtin(at[1])))
            continue;
        cursor in = {source, at, end};
        if (read_token(&in, found)) {
            found->start = (size_t)(at - 1 - source);
            found->end = (size_t)(in.at - source);
            return true;
        }
        at = in.at;
    }
    return false;
}

bool directive_find_coarse(const char *source, size_t size, size_t position, directive *found) {
    found->name[0] = '\0';
    for (const char *mark;
         position < size && (mark = memchr(source + position, '#', size - position));) {
        cursor in = {source, mark + 1, source + size};
        found->start = (size_t)(mark - source);
        position = found->start + 1;
        if (read_directive(&in, found)) {
            found->end = (size_t)(in.at - source);
            return true;
        }
    }
    return false;
}
