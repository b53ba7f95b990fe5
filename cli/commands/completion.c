/* The completion script for bash, made from the commands' tables. */
#include "support/options.h"

#include <string.h>

static void print_command_names(void) {
    for (const command *const *each = commands; *each; each++)
        printf(" %s", (*each)->name);
}

static void print_option_names(const option *table) {
    option_walk walk = {.next = {table}};
    for (const option *each; (each = next_option(&walk));)
        if (each->name)
            printf(" --%s", each->name);
        else
            printf(" -%c", each->letter);
}

/* A case for each option that takes a value. Without `words`, bash completes file names. */
static void print_value_cases(const char *owner, const option *table) {
    option_walk walk = {.next = {table}};
    char choices[OPTION_TEXT_SIZE];
    for (const option *each; (each = next_option(&walk));) {
        if (each->kind == OPTION_FLAG)
            continue;
        printf("    ");
        if (each->letter)
            printf("%s:-%c%s", owner, each->letter, each->name ? " | " : "");
        if (each->name)
            printf("%s:--%s", owner, each->name);
        if (each->choices)
            printf(") words='%s' ;;\n", choices_text(each->choices, ' ', choices));
        else if (table == common_options)
            puts(") words='cuda opencl' ;;");
        else if (each->value_name && strcmp(each->value_name, "DIR") == 0)
            puts(") compopt +o default -o dirnames 2>/dev/null; words= ;;");
        else
            puts(") words= ;;");
    }
}

void print_bash_completion(void) {
    printf("# bash completion for lathe\n"
           "_lathe() {\n"
           "    local current=$2 previous=$3 command= word options words commands='");
    print_command_names();
    puts(" '\n"
         "    for word in \"${COMP_WORDS[@]:1:COMP_CWORD-1}\"; do\n"
         "        [[ $word == -- ]] && return\n"
         "        [[ -z $command && $commands == *\" $word \"* ]] && command=$word\n"
         "    done\n"
         "    [[ $previous == = ]] && previous=${COMP_WORDS[COMP_CWORD-2]}\n"
         "    case $command in");
    for (const command *const *each = commands; *each; each++) {
        printf("    %s) words='%s' options='", (*each)->name, (*each)->words ? (*each)->words : "");
        print_option_names((*each)->options);
        puts("' ;;");
    }
    printf("    esac\n"
           "    [[ -z $command || $command == help ]] && words=$commands\n"
           "    [[ $current == -* ]] && words=\"$options");
    print_option_names(common_options);
    puts("\"\n    case $command:$previous in");
    for (const command *const *each = commands; *each; each++)
        print_value_cases((*each)->name, (*each)->options);
    print_value_cases("*", common_options);
    puts("    esac\n"
         "    mapfile -t COMPREPLY < <(compgen -W \"$words\" -- \"$current\")\n"
         "}\n"
         "complete -o default -F _lathe lathe");
}
