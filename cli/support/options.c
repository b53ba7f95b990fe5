/* Parsing a command line against a command's table. */
#include "support/options.h"
#include "support/cli.h"

#include <inttypes.h>
#include <stdlib.h>
#include <string.h>

const option common_options[] = {
    {"device", 0, "DEVICE",
     "cuda:0, opencl:1, a backend, a PCI address, a bus number or a UUID (default: $LATHE_DEVICE, "
     "else the best)",
     TEXT_OPTION(common_settings, device)},
    {"help", 'h', NULL, "print this help", FLAG_OPTION(common_settings, help)},
    {"version", 0, NULL, "print the version", FLAG_OPTION(common_settings, version)},
    {0},
};

const option *next_option(option_walk *walk) {
    while (walk->depth >= 0) {
        const option *each = walk->next[walk->depth];
        if (!each || each->kind == OPTION_END) {
            walk->depth--;
            continue;
        }
        walk->next[walk->depth]++;
        walk->offset = walk->base[walk->depth] + each->offset;
        if (each->kind != OPTION_GROUP)
            return each;
        walk->next[++walk->depth] = each->group;
        walk->base[walk->depth] = walk->offset;
    }
    return NULL;
}

const char *choices_text(const choice *choices, char separator, char text[OPTION_TEXT_SIZE]) {
    *text = '\0';
    for (const choice *each = choices; each->name; each++) {
        const size_t used = strlen(text);
        snprintf(text + used, OPTION_TEXT_SIZE - used, "%.*s%s", used > 0, &separator, each->name);
    }
    return text;
}

static int append(text_list *list, char *item) {
    char **items = realloc(list->items, (list->count + 2) * sizeof *items);
    if (!items)
        return fail_no_memory();
    items[list->count++] = item;
    items[list->count] = NULL;
    list->items = items;
    return EXIT_OK;
}

/* A double cannot hold INT64_MAX. */
static int64_t integer_bound(double bound) {
    return bound >= 0x1p63 ? INT64_MAX : (int64_t)bound;
}

static int store(const option *each, const char *spelling, char *value, void *field) {
    char choices[OPTION_TEXT_SIZE];
    double *number = field;
    switch (each->kind) {
    case OPTION_LIST: return append(field, value);
    case OPTION_INTEGER:
        if (parse_integer(value, integer_bound(each->min), integer_bound(each->max), field))
            return EXIT_OK;
        return fail_usage("%s takes a whole number from %" PRId64 " to %" PRId64 ", not \"%s\"",
                          spelling, integer_bound(each->min), integer_bound(each->max), value);
    case OPTION_NUMBER:
        if (parse_number(value, number) && *number >= each->min && *number <= each->max)
            return EXIT_OK;
        return fail_usage("%s takes a number from %g to %g, not \"%s\"", spelling, each->min,
                          each->max, value);
    case OPTION_CHOICE:
        if (parse_choice(value, each->choices, field))
            return EXIT_OK;
        return fail_usage("%s takes %s, not \"%s\"", spelling,
                          choices_text(each->choices, '|', choices), value);
    default: *(const char **)field = value; return EXIT_OK;
    }
}

/* `spelling` is "--name" or "-x". */
static const option *find_option(const option *table, const char *spelling, char *settings,
                                 void **field) {
    option_walk walk = {.next = {table}};
    for (const option *each; (each = next_option(&walk));)
        if (spelling[1] == '-' ? each->name && strcmp(each->name, spelling + 2) == 0
                               : each->letter == spelling[1]) {
            *field = settings + walk.offset;
            return each;
        }
    return NULL;
}

/* Abbreviations are suggested and never accepted: a new option would break the scripts that use
 * them. */
static int refuse_unknown(const command *chosen, const char *argument) {
    const char *name = argument + strspn(argument, "-");
    const option *nearest = NULL;
    size_t longest = 2;
    const option *tables[] = {chosen->options, common_options};
    for (size_t table = 0; table < 2; table++) {
        option_walk walk = {.next = {tables[table]}};
        for (const option *each; (each = next_option(&walk));) {
            size_t shared = 0;
            while (each->name && name[shared] && name[shared] == each->name[shared])
                shared++;
            if (shared > longest) {
                longest = shared;
                nearest = each;
            }
        }
    }
    if (nearest)
        return fail_usage("unknown option %s. Did you mean --%s?", argument, nearest->name);
    return fail_usage("unknown option %s", argument);
}

/* Takes the option at *cursor, and leaves the cursor at the last argument that it used. */
static int parse_option(const command *chosen, char ***cursor, invocation *call) {
    char *argument = **cursor, spelling[64];
    const bool is_long = argument[1] == '-';
    const size_t length = is_long ? strcspn(argument, "=") : 2;
    char *value = argument[length] ? argument + length + is_long : NULL;
    snprintf(spelling, sizeof spelling, "%.*s", (int)length, argument);

    void *field;
    const option *found = find_option(chosen->options, spelling, call->settings, &field);
    if (!found)
        found = find_option(common_options, spelling, (char *)&call->common, &field);
    if (!found)
        return refuse_unknown(chosen, argument);
    if (found->kind == OPTION_FLAG) {
        *(bool *)field = true;
        return value ? fail_usage("%s takes no value", spelling) : EXIT_OK;
    }
    if (!value)
        value = *++*cursor;
    if (!value || !*value)
        return fail_usage("%s needs a value", spelling);
    return store(found, spelling, value, field);
}

int parse_arguments(const command *chosen, char **arguments, invocation *call) {
    call->settings = calloc(1, chosen->settings_size + 1);
    if (!call->settings)
        return fail_no_memory();
    if (chosen->defaults)
        memcpy(call->settings, chosen->defaults, chosen->settings_size);

    bool options_ended = false;
    for (char **at = arguments; *at && !call->common.help && !call->common.version; at++) {
        if (options_ended || (*at)[0] != '-' || !(*at)[1]) {
            CHECK(append(&call->operands, *at));
            options_ended |= chosen->operands_end_options;
        } else if (strcmp(*at, "--") == 0) {
            options_ended = true;
        } else {
            CHECK(parse_option(chosen, &at, call));
        }
    }
    if (call->common.help || call->common.version)
        return EXIT_OK;
    if (call->operands.count < chosen->min_operands)
        return fail_usage("missing operand. Usage: lathe %s %s", chosen->name, chosen->operands);
    if (call->operands.count > chosen->max_operands)
        return fail_usage("unexpected operand \"%s\"", call->operands.items[chosen->max_operands]);
    return EXIT_OK;
}

void free_invocation(const command *chosen, invocation *call) {
    option_walk walk = {.next = {chosen->options}};
    for (const option *each; call->settings && (each = next_option(&walk));)
        if (each->kind == OPTION_LIST)
            free(((text_list *)((char *)call->settings + walk.offset))->items);
    free(call->settings);
    free(call->operands.items);
    *call = (invocation){.common = call->common};
}
