/* A command is a table of options and a function. The table drives parsing, --help, the man page
 * and completion. To add one, define it in a file of its own and list it in commands.def:
 *
 *   typedef struct settings { bool json; int64_t count; } settings;
 *
 *   static const option options[] = {
 *       {"count", 'n', "N", "how many (default 3)", INTEGER_OPTION(settings, count, 1, 100)},
 *       {"json", 0, NULL, "print JSON", FLAG_OPTION(settings, json)},
 *       {0},
 *   };
 *
 *   const command demo_command = {
 *       .name = "demo", .summary = "show the idea", .operands = "FILE", .min_operands = 1,
 *       .max_operands = 1, .options = options, COMMAND_SETTINGS(settings, .count = 3),
 *       .examples = "lathe demo -n 5 x.npy\n", .run = run,
 *   };
 *
 * Every command also takes --device, --help and --version. */
#pragma once

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

typedef struct text_list {
    char **items; /* ends with NULL, unless the list is empty */
    size_t count;
} text_list;

typedef struct choice {
    const char *name;
    int value;
} choice;

/* Tables of choices end with {0}. */
extern const choice dtype_choices[];      /* lathe_dtype */
extern const choice activation_choices[]; /* lathe_activation */
extern const choice layout_choices[];     /* lathe_layout */
extern const choice fp8_choices[];        /* for --activations: 1 */

typedef enum option_kind {
    OPTION_END,
    OPTION_FLAG,    /* bool */
    OPTION_TEXT,    /* const char * */
    OPTION_LIST,    /* text_list: the option may be repeated */
    OPTION_INTEGER, /* int64_t */
    OPTION_NUMBER,  /* double, finite */
    OPTION_CHOICE,  /* an int or an enum */
    OPTION_GROUP,   /* a struct with a table of its own, for options that commands share */
} option_kind;

/* Accepts --name VALUE, --name=VALUE, -x VALUE and -xVALUE. */
typedef struct option {
    const char *name; /* without dashes; NULL if there is only the letter */
    char letter;
    const char *value_name; /* NULL for a flag or a choice; FILE and DIR complete as such */
    const char *help;       /* a phrase in lower case; it is wrapped to fit */
    option_kind kind;
    size_t offset;
    double min, max;
    const choice *choices;
    const struct option *group;
} option;

#define OPTION_AT(option_kind, type, field) .kind = (option_kind), .offset = offsetof(type, field)
#define FLAG_OPTION(type, field) OPTION_AT(OPTION_FLAG, type, field)
#define TEXT_OPTION(type, field) OPTION_AT(OPTION_TEXT, type, field)
#define LIST_OPTION(type, field) OPTION_AT(OPTION_LIST, type, field)
#define INTEGER_OPTION(type, field, least, most)                                                   \
    OPTION_AT(OPTION_INTEGER, type, field), .min = (double)(least), .max = (double)(most)
#define NUMBER_OPTION(type, field, least, most)                                                    \
    OPTION_AT(OPTION_NUMBER, type, field), .min = (least), .max = (most)
#define CHOICE_OPTION(type, field, table) OPTION_AT(OPTION_CHOICE, type, field), .choices = (table)
#define GROUP_OPTION(type, field, table) OPTION_AT(OPTION_GROUP, type, field), .group = (table)

#define ANY_NUMBER SIZE_MAX

typedef struct command {
    const char *name;
    const char *summary;     /* a phrase in lower case */
    const char *operands;    /* as the usage line shows them: "A B -o C" */
    const char *description; /* wrapped to fit, except for lines that start with a space */
    const char *examples;    /* a command a line */
    const char *words;       /* fixed operands, for completion: "info clear" */
    size_t min_operands, max_operands;
    bool operands_end_options; /* what follows the first operand belongs to another program */
    const option *options;
    const void *defaults;
    size_t settings_size;
    int (*run)(const void *settings, text_list operands); /* returns the exit status */
} command;

#define COMMAND_SETTINGS(type, ...)                                                                \
    .defaults = &(const type){__VA_ARGS__}, .settings_size = sizeof(type)

#define COMMAND(name) extern const command name##_command;
#include "commands/commands.def"
#undef COMMAND

extern const command *const commands[]; /* ends with NULL */
