#include "base/system/self.h"

#include <stdio.h>
#include <string.h>
#include <unistd.h>

unsigned self_process_id(void) {
    return (unsigned)getpid();
}

bool self_has_mapped(const char *text) {
    FILE *maps = fopen("/proc/self/maps", "re");
    if (!maps)
        return false;
    bool found = false;
    char line[512];
    while (!found && fgets(line, sizeof line, maps))
        found = strstr(line, text);
    fclose(maps);
    return found;
}
