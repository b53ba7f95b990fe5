#include "backends/cuda/table.h"
#include "base/util.h"

#include <stdio.h>
#include <stdlib.h>
#include <string.h>

typedef struct entry_text {
    char name[256];
    char driver[32];
} entry_text;

static uint32_t features_of(uint32_t capability, bool maps_host, bool reserves) {
    const bool grows = reserves && cuda.cuMemGetAllocationGranularity && cuda.cuMemAddressReserve &&
                       cuda.cuMemAddressFree && cuda.cuMemCreate && cuda.cuMemRelease &&
                       cuda.cuMemMap && cuda.cuMemUnmap && cuda.cuMemSetAccess;
    const bool has_images = cuda.cuArray3DCreate && cuda.cuArrayDestroy && cuda.cuMemcpy3DAsync &&
                            cuda.cuSurfObjectCreate && cuda.cuSurfObjectDestroy;
    return LATHE_FEATURE_FP64 | (capability >= 53 ? LATHE_FEATURE_FP16 : 0) |
           (has_images ? LATHE_FEATURE_IMAGES : 0) | (maps_host ? LATHE_FEATURE_HOST_ACCESS : 0) |
           (grows ? LATHE_FEATURE_GROWING_BUFFERS : 0) |
           (capability >= 90 ? LATHE_FEATURE_TENSOR_MAPS : 0);
}

static lathe_status describe(int ordinal, backend_entry *entry, entry_text *text) {
    lathe_device_info *info = &entry->info;
    *info = (lathe_device_info){
        .struct_size = sizeof *info,
        .name = text->name,
        .platform = "CUDA",
        .driver = text->driver,
        .id = {.backend = LATHE_BACKEND_CUDA,
               .known = LATHE_ID_HAS_UUID | LATHE_ID_HAS_PCI | LATHE_ID_HAS_PCI_DOMAIN},
        .backend = LATHE_BACKEND_CUDA,
        .vendor = LATHE_VENDOR_NVIDIA,
        .kind = LATHE_KIND_GPU,
        .buffer_alignment = 1,
        .float_lanes = 1,
        .extensions = "",
    };
    CUdevice device;
    CUuuid uuid;
    size_t memory;
    TRY(CUDA_CALL(cuDeviceGet, &device, ordinal));
    TRY(CUDA_CALL(cuDeviceGetName, text->name, (int)sizeof text->name - 1, device));
    TRY(CUDA_CALL(cuDeviceGetUuid, &uuid, device));
    TRY(CUDA_CALL(cuDeviceTotalMem, &memory, device));

    uint32_t major, minor, cache, shared, maps_host, reserves;
    const struct {
        CUdevice_attribute attribute;
        uint32_t *to;
    } queries[] = {
        {CU_DEVICE_ATTRIBUTE_PCI_DOMAIN_ID, &info->id.pci_domain},
        {CU_DEVICE_ATTRIBUTE_PCI_BUS_ID, &info->id.pci_bus},
        {CU_DEVICE_ATTRIBUTE_PCI_DEVICE_ID, &info->id.pci_device},
        {CU_DEVICE_ATTRIBUTE_MULTIPROCESSOR_COUNT, &info->compute_units},
        {CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MAJOR, &major},
        {CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MINOR, &minor},
        {CU_DEVICE_ATTRIBUTE_L2_CACHE_SIZE, &cache},
        {CU_DEVICE_ATTRIBUTE_MAX_SHARED_MEMORY_PER_BLOCK_OPTIN, &shared},
        {CU_DEVICE_ATTRIBUTE_MAX_THREADS_PER_BLOCK, &info->max_block_size},
        {CU_DEVICE_ATTRIBUTE_MAX_BLOCK_DIM_X, &entry->max_block[0]},
        {CU_DEVICE_ATTRIBUTE_MAX_BLOCK_DIM_Y, &entry->max_block[1]},
        {CU_DEVICE_ATTRIBUTE_MAX_BLOCK_DIM_Z, &entry->max_block[2]},
        {CU_DEVICE_ATTRIBUTE_MAX_GRID_DIM_X, &entry->max_grid[0]},
        {CU_DEVICE_ATTRIBUTE_MAX_GRID_DIM_Y, &entry->max_grid[1]},
        {CU_DEVICE_ATTRIBUTE_MAX_GRID_DIM_Z, &entry->max_grid[2]},
        {CU_DEVICE_ATTRIBUTE_MAXIMUM_SURFACE2D_WIDTH, &entry->max_image_2d[0]},
        {CU_DEVICE_ATTRIBUTE_MAXIMUM_SURFACE2D_HEIGHT, &entry->max_image_2d[1]},
        {CU_DEVICE_ATTRIBUTE_MAXIMUM_SURFACE3D_WIDTH, &entry->max_image_3d[0]},
        {CU_DEVICE_ATTRIBUTE_MAXIMUM_SURFACE3D_HEIGHT, &entry->max_image_3d[1]},
        {CU_DEVICE_ATTRIBUTE_MAXIMUM_SURFACE3D_DEPTH, &entry->max_image_3d[2]},
        {CU_DEVICE_ATTRIBUTE_WARP_SIZE, &info->subgroup_size},
        {CU_DEVICE_ATTRIBUTE_CAN_MAP_HOST_MEMORY, &maps_host},
        {CU_DEVICE_ATTRIBUTE_VIRTUAL_MEMORY_MANAGEMENT_SUPPORTED, &reserves},
    };
    for (size_t i = 0; i < COUNT_OF(queries); i++)
        TRY(CUDA_CALL(cuDeviceGetAttribute, (int *)queries[i].to, queries[i].attribute, device));

    entry->native = (void *)(intptr_t)device;
    memcpy(info->id.uuid, uuid.bytes, sizeof info->id.uuid);
    info->compute_capability = major * 10 + minor;
    info->memory_bytes = info->max_buffer_bytes = memory;
    info->features = features_of(info->compute_capability, maps_host, reserves);
    info->cache_bytes = cache;
    info->max_shared_bytes = shared;
    snprintf(text->driver, sizeof text->driver, "%d.%d", cuda.version / 1000,
             cuda.version % 1000 / 10);
    return LATHE_OK;
}

lathe_status cuda_enumerate(backend_entry **entries, size_t *count) {
    int found;
    TRY(cuda_load());
    TRY(CUDA_CALL(cuDeviceGetCount, &found));
    if (found <= 0)
        return FAIL(LATHE_ERROR_NOT_FOUND,
                    "the CUDA driver lists no GPU: check nvidia-smi and CUDA_VISIBLE_DEVICES");

    backend_entry *list = calloc((size_t)found, sizeof *list + sizeof(entry_text));
    if (!list)
        return FAIL_NO_HOST_MEMORY();
    entry_text *texts = (entry_text *)(list + found);
    for (int i = 0; i < found; i++) {
        const lathe_status status = describe(i, &list[i], &texts[i]);
        if (status != LATHE_OK) {
            free(list);
            return status;
        }
    }
    *entries = list;
    *count = (size_t)found;
    return LATHE_OK;
}
