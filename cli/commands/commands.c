#include "support/options.h"

#include <string.h>

const command *const commands[] = {
#define COMMAND(name) &name##_command,
#include "commands/commands.def"
    NULL,
};

const command *find_command(const char *name) {
    for (const command *const *each = commands; *each; each++)
        if (strcmp((*each)->name, name) == 0)
            return *each;
    return NULL;
}
