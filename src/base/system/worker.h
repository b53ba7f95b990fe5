/* A helper thread that can be told to stop. It takes none of the program's signals. */
#pragma once

#include <lathe/status.h>

#include <pthread.h>

typedef struct worker {
    pthread_t thread;
    pthread_mutex_t lock;
    pthread_cond_t changed;
    bool stopping;
} worker;

lathe_status worker_start(worker *self, void *(*run)(void *context), void *context);

/* Ends any worker_sleep() at once, and waits for `run` to return. */
void worker_stop(worker *self);

/* For `run`: false as soon as it should return. With NULL, a plain sleep. */
bool worker_sleep(worker *self, double seconds);
