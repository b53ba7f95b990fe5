/* `lathe help`, and the text behind --help. */
#include "support/cli.h"
#include "support/options.h"

#include <string.h>

enum { WIDTH = 80, HELP_COLUMN = 26 };

const char program_summary[] = "run, time and tune GPU kernels and matrix products";
const char program_description[] =
    "Lathe runs on CUDA and OpenCL devices, and loads their drivers when it needs them. The exit "
    "status is 0 for success, 1 for a failure and 2 for wrong usage.";

/* Continues from the column `indent`, where later lines start too. */
static void print_wrapped(FILE *stream, const char *text, int indent) {
    int column = indent;
    for (bool line_start = true; *text;) {
        const int length = (int)strcspn(text, line_start && *text == ' ' ? "\n" : " \n");
        if (column > indent && column + 1 + length > WIDTH)
            column = fprintf(stream, "\n%*s", indent, "") - 1;
        column += fprintf(stream, "%s%.*s", column > indent ? " " : "", length, text);
        text += length;
        line_start = *text == '\n';
        if (*text && *++text && line_start)
            column = fprintf(stream, "\n%*s", indent, "") - 1;
    }
    fputc('\n', stream);
}

static void print_entry(FILE *stream, const char *label, const char *text, int column) {
    const int used = fprintf(stream, "  %s", label);
    if (used + 2 > column)
        fprintf(stream, "\n%*s", column, "");
    else
        fprintf(stream, "%*s", column - used, "");
    print_wrapped(stream, text, column);
}

const char *option_label(const option *each, char text[OPTION_TEXT_SIZE]) {
    char letter[8] = "", choices[OPTION_TEXT_SIZE];
    const char *value = each->value_name;
    if (!value && each->choices)
        value = choices_text(each->choices, '|', choices);
    if (each->letter)
        snprintf(letter, sizeof letter, "-%c%s", each->letter, each->name ? ", " : "");
    snprintf(text, OPTION_TEXT_SIZE, "%s%s%.40s%s%.100s", letter, each->name ? "--" : "",
             each->name ? each->name : "", value ? " " : "", value ? value : "");
    return text;
}

const char *option_help(const option *each, char text[OPTION_TEXT_SIZE]) {
    if (!each->choices || !each->value_name)
        return each->help;
    snprintf(text, OPTION_TEXT_SIZE, "%s. %s is one of", each->help, each->value_name);
    for (const choice *it = each->choices; it->name; it++) {
        const size_t used = strlen(text);
        snprintf(text + used, OPTION_TEXT_SIZE - used, " %s%s", it->name, it[1].name ? "," : "");
    }
    return text;
}

static void print_options(FILE *stream, const option *table) {
    option_walk walk = {.next = {table}};
    char label[OPTION_TEXT_SIZE], help[OPTION_TEXT_SIZE];
    for (const option *each; (each = next_option(&walk));)
        print_entry(stream, option_label(each, label), option_help(each, help), HELP_COLUMN);
}

void print_overview(FILE *stream) {
    fprintf(stream, "lathe: %s\n\nUsage: lathe COMMAND [OPTION]... [OPERAND]...\n\nCommands:\n",
            program_summary);
    for (const command *const *each = commands; *each; each++)
        print_entry(stream, (*each)->name, (*each)->summary, 12);
    fputs("\nOptions of every command:\n", stream);
    print_options(stream, common_options);
    fputs("\nExamples:\n  lathe devices\n  lathe bench --peer\n  lathe matmul --help\n\n", stream);
    print_wrapped(stream, program_description, 0);
}

void print_command_help(const command *chosen) {
    printf("lathe %s: %s\n\nUsage: lathe %s [OPTION]...%s%s\n\n", chosen->name, chosen->summary,
           chosen->name, chosen->operands ? " " : "", chosen->operands ? chosen->operands : "");
    if (chosen->description) {
        print_wrapped(stdout, chosen->description, 0);
        putchar('\n');
    }
    puts("Options:");
    print_options(stdout, chosen->options);
    print_options(stdout, common_options);
    puts("\nExamples:");
    for (const char *line = chosen->examples; *line; line += *line == '\n') {
        const int length = (int)strcspn(line, "\n");
        printf("  %.*s\n", length, line);
        line += length;
    }
}

typedef struct settings {
    bool man, bash_completion;
} settings;

static int run(const void *given, text_list operands) {
    const settings *wanted = given;
    const command *topic = operands.count ? find_command(operands.items[0]) : NULL;
    if (operands.count && !topic)
        return fail_usage("unknown command \"%s\"", operands.items[0]);
    if (operands.count + wanted->man + wanted->bash_completion > 1)
        return fail_usage("give only one of COMMAND, --man and --bash-completion");
    if (topic)
        print_command_help(topic);
    else if (wanted->man)
        print_man_page();
    else if (wanted->bash_completion)
        print_bash_completion();
    else
        print_overview(stdout);
    return EXIT_OK;
}

static const option options[] = {
    {"man", 0, NULL, "print the man page's source", FLAG_OPTION(settings, man)},
    {"bash-completion", 0, NULL, "print the completion script for bash",
     FLAG_OPTION(settings, bash_completion)},
    {0},
};

const command help_command = {
    .name = "help",
    .summary = "explain a command",
    .operands = "[COMMAND]",
    .max_operands = 1,
    .options = options,
    COMMAND_SETTINGS(settings, 0),
    .examples = "lathe help matmul\n"
                "source <(lathe help --bash-completion)\n",
    .run = run,
};
