/* Reading and describing the commands' tables. The commands themselves need only command.h. */
#pragma once

#include "support/command.h"

#include <stdio.h>

typedef struct common_settings {
    const char *device;
    bool help, version;
} common_settings;

extern const option common_options[];

typedef struct invocation {
    common_settings common;
    void *settings;
    text_list operands;
} invocation;

const command *find_command(const char *name); /* NULL if there is none */

/* Returns an exit status. `call` keeps the common settings that it has, and must be freed either
 * way. `arguments` ends with NULL. */
int parse_arguments(const command *chosen, char **arguments, invocation *call);
void free_invocation(const command *chosen, invocation *call);

/* Visits a table's options, those in groups too: `option_walk walk = {.next = {table}};`. */
enum { MAX_GROUP_DEPTH = 4 };
typedef struct option_walk {
    const option *next[MAX_GROUP_DEPTH];
    size_t base[MAX_GROUP_DEPTH];
    int depth;
    size_t offset; /* of the latest option's field, in the outermost struct */
} option_walk;
const option *next_option(option_walk *walk); /* NULL at the end */

/* These write into `text`, and return it. */
enum { OPTION_TEXT_SIZE = 512 };
const char *option_label(const option *each, char text[OPTION_TEXT_SIZE]); /* "-o, --output FILE" */
/* Its help. Choices that its label gives a name to, since they are many, are listed after it. */
const char *option_help(const option *each, char text[OPTION_TEXT_SIZE]);
const char *choices_text(const choice *choices, char separator, char text[OPTION_TEXT_SIZE]);

extern const char program_summary[];
extern const char program_description[];

void print_overview(FILE *stream);
void print_command_help(const command *chosen);
void print_man_page(void);
void print_bash_completion(void);
