#include <lathe/status.h>

#define DOTTED(major, minor, patch) #major "." #minor "." #patch
#define VERSION(major, minor, patch) DOTTED(major, minor, patch)

const char *lathe_version(void) {
    return VERSION(LATHE_VERSION_MAJOR, LATHE_VERSION_MINOR, LATHE_VERSION_PATCH);
}
