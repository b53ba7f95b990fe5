/* An NVML whose cards draw a known power. $FAKE_NVML or fake_nvml_set() gives NAME=NUMBER words:
 * the fields of `board` below, and fail:FUNCTION=ERROR. "reset" restores the defaults.
 *
 * Card i draws (i + 1) * watts, has a UUID of bytes 0xa0 + i, and is on bus 0x90 - i, so NVML's
 * order is the reverse of the bus order. With same_bus they differ only by domain. */
#include "measure/nvml_api.h"

#include <pthread.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <time.h>
#include <unistd.h>

#define SETTINGS(X)                                                                                \
    X(cards, 1)                                                                                    \
    X(watts, 200)                                                                                  \
    X(delay, 0)     /* seconds until this change of watts takes effect */                          \
    X(step, 0.02)   /* seconds between the counter's steps */                                      \
    X(latency, 0)   /* seconds that reading the counter takes */                                   \
    X(stalled, 0)   /* the counter stands still */                                                 \
    X(lost_mj, 0)   /* taken off the counter */                                                    \
    X(leak_mj, 0)   /* and so much more at every read */                                           \
    X(gain, 1)      /* the counter counts this many times the truth */                             \
    X(trail, 0)     /* seconds by which the power readings are late */                             \
    X(cpu_watts, 0) /* above 0 it is a GH200, whose `watts` include these */                       \
    X(has_scopes, 1)                                                                               \
    X(record, 24) /* bytes in a process's record */                                                \
    X(mig, 0)                                                                                      \
    X(same_bus, 0)                                                                                 \
    X(forbidden, -1) /* this card cannot be opened */                                              \
    X(lists_us, 0)   /* our own process id is among the users */                                   \
    X(strangers, 0)  /* so many other ids are */                                                   \
    X(reasons, 0)

#define FIELD(name, value) double name;
#define DEFAULT(name, value) .name = (value),
#define ENTRY(name, value) {#name, &board.name},

static struct fake_board {
    SETTINGS(FIELD)
    double changed_at, joules_at_change, watts_before;
    unsigned long long last_mj;
    char failing[512]; /* " FUNCTION=ERROR" for each */
} board;

static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;

static double now(void) {
    struct timespec time;
    clock_gettime(CLOCK_MONOTONIC, &time);
    return (double)time.tv_sec + (double)time.tv_nsec * 1e-9;
}

static double watts_at(double time) {
    return time < board.changed_at ? board.watts_before : board.watts;
}

static double joules_at(double time) {
    return board.joules_at_change + watts_at(time) * (time - board.changed_at);
}

static void set_word(const char *word) {
    const struct {
        const char *name;
        double *value;
    } entries[] = {SETTINGS(ENTRY)};
    if (!strcmp(word, "reset")) {
        board = (struct fake_board){SETTINGS(DEFAULT).joules_at_change = 1e6, .changed_at = now()};
        board.watts_before = board.watts;
        return;
    }
    if (!strncmp(word, "fail:", 5)) {
        const size_t used = strlen(board.failing);
        snprintf(board.failing + used, sizeof board.failing - used, " %s", word + 5);
        return;
    }
    const size_t length = strcspn(word, "=");
    if (!strncmp(word, "watts=", 6)) {
        const double change = now() + board.delay;
        board.joules_at_change = joules_at(change);
        board.watts_before = board.watts;
        board.changed_at = change;
    }
    for (size_t i = 0; i < sizeof entries / sizeof *entries; i++)
        if (strlen(entries[i].name) == length && !strncmp(word, entries[i].name, length)) {
            *entries[i].value = strtod(word + length + 1, NULL);
            return;
        }
    fprintf(stderr, "the fake NVML does not know \"%s\"\n", word);
    abort();
}

void fake_nvml_set(const char *words) {
    char copy[512], *rest = copy;
    snprintf(copy, sizeof copy, "%s", words);
    pthread_mutex_lock(&lock);
    for (const char *word; (word = strsep(&rest, " "));)
        if (*word)
            set_word(word);
    pthread_mutex_unlock(&lock);
}

__attribute__((constructor)) static void start(void) {
    const char *words = getenv("FAKE_NVML");
    fake_nvml_set("reset");
    fake_nvml_set(words ? words : "");
}

/* Takes the lock and returns 0, or returns the error that was planted for the function. */
static int enter(const char *function) {
    char word[80];
    snprintf(word, sizeof word, " %s=", function);
    pthread_mutex_lock(&lock);
    const char *planted = strstr(board.failing, word);
    const int error = planted ? (int)strtol(planted + strlen(word), NULL, 10) : 0;
    if (error)
        pthread_mutex_unlock(&lock);
    return error;
}

#define ENTER(function)                                                                            \
    do {                                                                                           \
        const int planted = enter(function);                                                       \
        if (planted)                                                                               \
            return planted;                                                                        \
    } while (0)

static int leave(int result) {
    pthread_mutex_unlock(&lock);
    return result;
}

static unsigned index_of(const nvml_card *card) {
    return (unsigned)(uintptr_t)card - 1;
}

int nvmlInit_v2(void) {
    ENTER("init");
    return leave(NVML_OK);
}

const char *nvmlErrorString(int error) {
    return error == NVML_NOT_SUPPORTED       ? "Not Supported"
           : error == NVML_NO_PERMISSION     ? "Insufficient Permissions"
           : error == NVML_DRIVER_NOT_LOADED ? "Driver Not Loaded"
           : error == NVML_GPU_IS_LOST       ? "GPU is lost"
                                             : "Unknown Error";
}

int nvmlDeviceGetCount_v2(unsigned *count) {
    ENTER("count");
    *count = (unsigned)board.cards;
    return leave(NVML_OK);
}

int nvmlDeviceGetHandleByIndex_v2(unsigned index, nvml_card **card) {
    ENTER("card");
    *card = (nvml_card *)(uintptr_t)(index + 1);
    return leave(index == board.forbidden ? NVML_NO_PERMISSION : NVML_OK);
}

int nvmlDeviceGetName(nvml_card *card, char *name, unsigned size) {
    ENTER("name");
    snprintf(name, size, "%s \"%u\"", board.cpu_watts > 0 ? "GH200" : "Fake", index_of(card));
    return leave(NVML_OK);
}

int nvmlDeviceGetUUID(nvml_card *card, char *uuid, unsigned size) {
    ENTER("uuid");
    snprintf(uuid, size, "GPU-a#a#a#a#-a#a#-a#a#-a#a#-a#a#a#a#a#a#");
    for (char *digit; (digit = strchr(uuid, '#'));)
        *digit = (char)('0' + index_of(card));
    return leave(NVML_OK);
}

int nvmlDeviceGetPciInfo_v3(nvml_card *card, nvml_pci *pci) {
    ENTER("pci");
    *pci = board.same_bus > 0 ? (nvml_pci){.domain = index_of(card), .bus = 0x90}
                              : (nvml_pci){.bus = 0x90 - index_of(card)};
    return leave(NVML_OK);
}

static unsigned milliwatts_of(const nvml_card *card, unsigned scope) {
    const double left_out = scope == NVML_SCOPE_MODULE ? 0 : board.cpu_watts;
    return (unsigned)((watts_at(now() - board.trail) - left_out) * 1000) * (index_of(card) + 1);
}

int nvmlDeviceGetPowerUsage(nvml_card *card, unsigned *milliwatts) {
    ENTER("power");
    *milliwatts = milliwatts_of(card, NVML_SCOPE_GPU);
    return leave(NVML_OK);
}

int nvmlDeviceGetFieldValues(nvml_card *card, int count, nvml_field *fields) {
    ENTER("fields");
    for (nvml_field *field = fields; field < fields + count; field++) {
        const bool in_scope = !field->scope || (board.cpu_watts > 0 && board.has_scopes > 0);
        field->result =
            field->id == NVML_FIELD_INSTANT_POWER && in_scope ? NVML_OK : NVML_NOT_SUPPORTED;
        field->type = NVML_TYPE_UNSIGNED;
        field->value.as_unsigned = milliwatts_of(card, field->scope);
    }
    return leave(NVML_OK);
}

int nvmlDeviceGetTotalEnergyConsumption(nvml_card *card, unsigned long long *millijoules) {
    ENTER("counter");
    const double stepped_at = (double)(long long)(now() / board.step) * board.step;
    board.lost_mj += board.leak_mj;
    if (board.stalled == 0 || !board.last_mj)
        board.last_mj =
            (unsigned long long)(joules_at(stepped_at) * board.gain * 1000 - board.lost_mj);
    *millijoules = board.last_mj * (index_of(card) + 1);
    const useconds_t latency = (useconds_t)(board.latency * 1e6);
    leave(NVML_OK);
    if (latency)
        usleep(latency);
    return NVML_OK;
}

int nvmlDeviceGetClockInfo(nvml_card *card, int which, unsigned *mhz) {
    (void)card;
    ENTER("clock");
    *mhz = which == NVML_CORE_CLOCK ? 1980 : 2619;
    return leave(NVML_OK);
}

int nvmlDeviceGetCurrentClocksThrottleReasons(nvml_card *card, unsigned long long *reasons) {
    (void)card;
    ENTER("reasons");
    *reasons = (unsigned long long)board.reasons;
    return leave(NVML_OK);
}

int nvmlDeviceGetMigMode(nvml_card *card, unsigned *mode, unsigned *pending) {
    (void)card;
    ENTER("mig");
    *mode = *pending = (unsigned)board.mig;
    return leave(NVML_OK);
}

int nvmlDeviceGetComputeRunningProcesses_v3(nvml_card *card, unsigned *count, nvml_process *users) {
    enum { BEYOND_ANY_PID = 1 << 23 };
    (void)card;
    ENTER("processes");
    const unsigned room = *count;
    *count = (unsigned)(board.strangers + board.lists_us);
    if (*count > room)
        return leave(NVML_INSUFFICIENT_SIZE);
    const size_t size = (size_t)board.record;
    memset(users, 0xff, room * size);
    for (unsigned i = 0; i < *count; i++) {
        const unsigned pid = i < board.strangers ? BEYOND_ANY_PID + i : (unsigned)getpid();
        memcpy((char *)users + i * size, &pid, sizeof pid);
    }
    return leave(NVML_OK);
}
