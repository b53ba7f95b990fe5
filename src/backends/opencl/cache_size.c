/* As a GPU's cache, NVIDIA's driver reports the sum of the L1s, AMD's one L1, and Mesa's nothing.
 * The largest cache of the generation is near, and errs on the safe side for a measurement that has
 * to outgrow it. */
#include "backends/opencl/objects.h"
#include "base/util.h"

#include <string.h>

enum { UNKNOWN_CACHE_MEBIBYTES = 128 };

static uint64_t nvidia_mebibytes(uint32_t capability) {
    return capability >= 100  ? 128
           : capability >= 90 ? 60
           : capability == 89 ? 96
           : capability == 80 ? 40
                              : 6;
}

/* The Infinity Cache, or the L2 of generations without one. ROCm names a device by its instruction
 * set, and Mesa by its product and chip. */
static uint64_t amd_mebibytes(const char *name) {
    static const struct {
        const char *chip;
        uint64_t mebibytes;
    } generations[] = {{"gfx8", 8},   {"polaris", 8}, {"gfx90", 8},    {"vega", 8},
                       {"gfx101", 8}, {"navi1", 8},   {"gfx103", 128}, {"navi2", 128},
                       {"gfx11", 96}, {"navi3", 96},  {"gfx120", 64}};
    for (size_t i = 0; i < COUNT_OF(generations); i++)
        if (strstr(name, generations[i].chip))
            return generations[i].mebibytes;
    return 256; /* Instinct MI300 and later have the largest */
}

uint64_t opencl_last_level_cache(const lathe_device_info *reported) {
    if (reported->compute_capability)
        return nvidia_mebibytes(reported->compute_capability) << 20;
    if (reported->vendor == LATHE_VENDOR_AMD && reported->kind == LATHE_KIND_GPU) {
        const uint64_t bytes = amd_mebibytes(reported->name) << 20;
        return MAX(bytes, reported->cache_bytes);
    }
    return reported->cache_bytes ? reported->cache_bytes : (uint64_t)UNKNOWN_CACHE_MEBIBYTES << 20;
}
