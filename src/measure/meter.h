#pragma once

#include "base/refcount.h"
#include "base/system/worker.h"
#include "measure/card.h"

#include <lathe/energy.h>

struct lathe_meter {
    refcount references;
    card sensors;
    _Atomic double idle_watts; /* NaN until measured */

    pthread_mutex_t sampler_lock; /* for starting and stopping the sampler; taken before `lock` */
    worker sampler;               /* runs while there are regions */
    pthread_mutex_t lock;         /* for the regions, and their sums */
    lathe_region *regions;
};

/* The meter of a card that this process uses. */
lathe_status meter_open_id(const lathe_device_id *id, lathe_meter **meter);

/* The idle power that the meter remembers, measured first if it has none. */
lathe_status meter_idle_watts(lathe_meter *meter, double *watts);
