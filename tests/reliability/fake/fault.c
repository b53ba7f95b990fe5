#include "reliability/fake/fault.h"

static const fault *armed;
static size_t passes_left;
static const char *victim;

void fault_arm(const fault *planned, size_t passes) {
    armed = planned;
    passes_left = passes;
    victim = NULL;
}

void fault_disarm(void) {
    armed = NULL;
}

const char *fault_victim(void) {
    return victim;
}

fault_kind fault_strikes(fault_site site, const char *function) {
    if (!armed || armed->site != site)
        return FAULT_NONE;
    if (victim)
        return armed->lasting ? armed->kind : FAULT_NONE;
    if (passes_left-- > 0)
        return FAULT_NONE;
    victim = function;
    return armed->kind;
}
