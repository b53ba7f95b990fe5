#include "backends/opencl/pocl/pocl.h"
#include "backends/opencl/table.h"
#include "base/util.h"

#include <stdlib.h>
#include <string.h>

/* Extensions' queries, which older headers lack. */
enum {
    DEVICE_UUID_KHR = 0x106A,
    DEVICE_PCI_BUS_INFO_KHR = 0x410F,
    DEVICE_CAPABILITY_MAJOR_NV = 0x4000,
    DEVICE_CAPABILITY_MINOR_NV = 0x4001,
    DEVICE_WARP_SIZE_NV = 0x4003,
    DEVICE_PCI_BUS_NV = 0x4008,
    DEVICE_PCI_SLOT_NV = 0x4009,
    DEVICE_PCI_DOMAIN_NV = 0x400A,
    DEVICE_TOPOLOGY_AMD = 0x4037,
    DEVICE_WAVEFRONT_WIDTH_AMD = 0x4043,
};

enum { MAX_PLATFORMS = 64, MAX_DEVICES = 256 /* of one platform */ };

#define QUERY(device, what, to) OPENCL_CALL(clGetDeviceInfo, device, what, sizeof(to), &(to), NULL)
#define ANSWERS(device, what, to)                                                                  \
    (opencl.clGetDeviceInfo(device, what, sizeof(to), &(to), NULL) == CL_SUCCESS)

/* The platform's if there is one, else the device's. */
static lathe_status query_text(cl_platform_id platform, cl_device_id device, cl_uint what,
                               size_t capacity, char *text, size_t *size) {
    return platform ? OPENCL_CALL(clGetPlatformInfo, platform, what, capacity, text, size)
                    : OPENCL_CALL(clGetDeviceInfo, device, what, capacity, text, size);
}

static lathe_status read_text(cl_platform_id platform, cl_device_id device, cl_uint what,
                              char **text) {
    size_t size;
    TRY(query_text(platform, device, what, 0, NULL, &size));
    char *read = calloc(size + 1, 1);
    if (!read)
        return FAIL_NO_HOST_MEMORY();
    const lathe_status status = query_text(platform, device, what, size, read, NULL);
    if (status != LATHE_OK) {
        free(read);
        return status;
    }
    /* Some drivers pad names with spaces. */
    const char *start = read + strspn(read, " ");
    size_t length = strlen(start);
    while (length && start[length - 1] == ' ')
        length--;
    memmove(read, start, length);
    read[length] = '\0';
    *text = read;
    return LATHE_OK;
}

lathe_status opencl_device_text(cl_device_id device, cl_device_info what, char **text) {
    return read_text(NULL, device, what, text);
}

bool opencl_has_extension(const char *extensions, const char *name) {
    const size_t length = strlen(name);
    for (const char *at = extensions; (at = strstr(at, name)); at += length)
        if ((at == extensions || at[-1] == ' ') && (at[length] == ' ' || !at[length]))
            return true;
    return false;
}

static void read_pci_address(cl_device_id device, const char *extensions, lathe_device_id *id) {
    struct {
        cl_uint domain, bus, device, function;
    } pci = {0};
    struct {
        cl_uint type;
        uint8_t unused[17], bus, device, function;
    } topology;
    cl_uint slot;
    if (opencl_has_extension(extensions, "cl_khr_pci_bus_info") &&
        ANSWERS(device, DEVICE_PCI_BUS_INFO_KHR, pci)) {
        id->known |= LATHE_ID_HAS_PCI_DOMAIN;
    } else if (opencl_has_extension(extensions, "cl_nv_device_attribute_query") &&
               ANSWERS(device, DEVICE_PCI_BUS_NV, pci.bus) &&
               ANSWERS(device, DEVICE_PCI_SLOT_NV, slot)) {
        pci.device = slot >> 3;
        pci.function = slot & 7;
        if (ANSWERS(device, DEVICE_PCI_DOMAIN_NV, pci.domain))
            id->known |= LATHE_ID_HAS_PCI_DOMAIN;
    } else if (opencl_has_extension(extensions, "cl_amd_device_attribute_query") &&
               ANSWERS(device, DEVICE_TOPOLOGY_AMD, topology) && topology.type == 1 /* PCIe */) {
        pci.bus = topology.bus;
        pci.device = topology.device;
        pci.function = topology.function;
    } else {
        return;
    }
    id->known |= LATHE_ID_HAS_PCI;
    id->pci_domain = pci.domain;
    id->pci_bus = pci.bus;
    id->pci_device = pci.device;
    id->pci_function = pci.function;
}

static void squeeze_spaces(char *words) {
    char *end = words;
    for (const char *at = words; *at; at++)
        if (at[0] != ' ' || at[1] != ' ')
            *end++ = *at;
    *end = '\0';
}

static lathe_status read_extensions(cl_device_id device, lathe_device_info *info) {
    char *extensions;
    TRY(opencl_device_text(device, CL_DEVICE_EXTENSIONS, &extensions));
    squeeze_spaces(extensions);
    info->extensions = extensions;
    read_pci_address(device, extensions, &info->id);

    static const uint8_t nil[sizeof info->id.uuid];
    uint8_t uuid[sizeof nil];
    if (opencl_has_extension(extensions, "cl_khr_device_uuid") &&
        ANSWERS(device, DEVICE_UUID_KHR, uuid) && memcmp(uuid, nil, sizeof nil) != 0) {
        memcpy(info->id.uuid, uuid, sizeof uuid);
        info->id.known |= LATHE_ID_HAS_UUID;
    }

    cl_uint major, minor;
    if (opencl_has_extension(extensions, "cl_nv_device_attribute_query") &&
        ANSWERS(device, DEVICE_CAPABILITY_MAJOR_NV, major) &&
        ANSWERS(device, DEVICE_CAPABILITY_MINOR_NV, minor))
        info->compute_capability = major * 10 + minor;

    cl_uint width;
    if ((opencl_has_extension(extensions, "cl_nv_device_attribute_query") &&
         ANSWERS(device, DEVICE_WARP_SIZE_NV, width)) ||
        (opencl_has_extension(extensions, "cl_amd_device_attribute_query") &&
         ANSWERS(device, DEVICE_WAVEFRONT_WIDTH_AMD, width)))
        info->subgroup_size = width;
    return LATHE_OK;
}

static lathe_status read_features(cl_device_id device, backend_entry *entry) {
    lathe_device_info *info = &entry->info;
    cl_bool has_images;
    TRY(QUERY(device, CL_DEVICE_IMAGE_SUPPORT, has_images));
    info->features =
        (opencl_has_extension(info->extensions, "cl_khr_fp64") ? LATHE_FEATURE_FP64 : 0) |
        (opencl_has_extension(info->extensions, "cl_khr_fp16") ? LATHE_FEATURE_FP16 : 0) |
        (has_images ? LATHE_FEATURE_IMAGES : 0) |
        (info->kind == LATHE_KIND_CPU ? LATHE_FEATURE_HOST_ACCESS : 0);
    const struct {
        cl_device_info what;
        uint32_t *to;
    } limits[] = {
        {CL_DEVICE_IMAGE2D_MAX_WIDTH, &entry->max_image_2d[0]},
        {CL_DEVICE_IMAGE2D_MAX_HEIGHT, &entry->max_image_2d[1]},
        {CL_DEVICE_IMAGE3D_MAX_WIDTH, &entry->max_image_3d[0]},
        {CL_DEVICE_IMAGE3D_MAX_HEIGHT, &entry->max_image_3d[1]},
        {CL_DEVICE_IMAGE3D_MAX_DEPTH, &entry->max_image_3d[2]},
    };
    for (size_t i = 0; has_images && i < COUNT_OF(limits); i++) {
        size_t limit;
        TRY(QUERY(device, limits[i].what, limit));
        *limits[i].to = (uint32_t)MIN(limit, UINT32_MAX);
    }
    return LATHE_OK;
}

static lathe_vendor vendor_of(cl_uint pci_vendor) {
    switch (pci_vendor) {
    case 0x10de: return LATHE_VENDOR_NVIDIA;
    case 0x1002:
    case 0x1022: return LATHE_VENDOR_AMD;
    case 0x8086: return LATHE_VENDOR_INTEL;
    default: return LATHE_VENDOR_OTHER;
    }
}

static lathe_status read_limits(cl_device_id device, backend_entry *entry) {
    lathe_device_info *info = &entry->info;
    cl_uint vendor, alignment_bits;
    cl_device_type type;
    cl_bool little_endian;
    size_t group_size, item_sizes[16];
    TRY(QUERY(device, CL_DEVICE_VENDOR_ID, vendor));
    TRY(QUERY(device, CL_DEVICE_TYPE, type));
    TRY(QUERY(device, CL_DEVICE_ENDIAN_LITTLE, little_endian));
    TRY(QUERY(device, CL_DEVICE_MEM_BASE_ADDR_ALIGN, alignment_bits));
    TRY(QUERY(device, CL_DEVICE_MAX_WORK_GROUP_SIZE, group_size));
    TRY(QUERY(device, CL_DEVICE_MAX_WORK_ITEM_SIZES, item_sizes));
    TRY(QUERY(device, CL_DEVICE_MAX_COMPUTE_UNITS, info->compute_units));
    TRY(QUERY(device, CL_DEVICE_NATIVE_VECTOR_WIDTH_FLOAT, info->float_lanes));
    TRY(QUERY(device, CL_DEVICE_GLOBAL_MEM_SIZE, info->memory_bytes));
    TRY(QUERY(device, CL_DEVICE_MAX_MEM_ALLOC_SIZE, info->max_buffer_bytes));
    TRY(QUERY(device, CL_DEVICE_GLOBAL_MEM_CACHE_SIZE, info->cache_bytes));
    TRY(QUERY(device, CL_DEVICE_LOCAL_MEM_SIZE, info->max_shared_bytes));

    info->vendor = vendor_of(vendor);
    info->kind = type & CL_DEVICE_TYPE_GPU   ? LATHE_KIND_GPU
                 : type & CL_DEVICE_TYPE_CPU ? LATHE_KIND_CPU
                                             : LATHE_KIND_OTHER;
    info->big_endian = !little_endian;
    info->buffer_alignment = MAX(alignment_bits / 8, 1);
    info->max_block_size = (uint32_t)MIN(group_size, UINT32_MAX);
    for (size_t i = 0; i < COUNT_OF(entry->max_block); i++) {
        entry->max_block[i] = (uint32_t)MIN(item_sizes[i], UINT32_MAX);
        entry->max_grid[i] = UINT32_MAX;
    }
    return LATHE_OK;
}

static lathe_status check_usable(cl_device_id device, const char *name) {
    cl_bool available;
    TRY(QUERY(device, CL_DEVICE_AVAILABLE, available));
    if (!available)
        return FAIL(LATHE_ERROR_UNSUPPORTED, "its driver says that %s is not available", name);
    char *version;
    TRY(opencl_device_text(device, CL_DEVICE_VERSION, &version));
    const bool old = !strncmp(version, "OpenCL 1.0", 10) || !strncmp(version, "OpenCL 1.1", 10);
    const lathe_status status =
        old ? FAIL(LATHE_ERROR_UNSUPPORTED, "%s has %s, and Lathe needs 1.2", name, version)
            : LATHE_OK;
    free(version);
    return status;
}

/* Leaves strings for forget() on failure too. */
static lathe_status describe(cl_platform_id platform, cl_device_id device, backend_entry *entry) {
    *entry = (backend_entry){.info = {.struct_size = sizeof entry->info,
                                      .id.backend = LATHE_BACKEND_OPENCL,
                                      .backend = LATHE_BACKEND_OPENCL},
                             .native = device};
    lathe_device_info *info = &entry->info;
    TRY(opencl_device_text(device, CL_DEVICE_NAME, (char **)&info->name));
    TRY(check_usable(device, info->name));
    TRY(opencl_device_text(device, CL_DRIVER_VERSION, (char **)&info->driver));
    TRY(read_text(platform, NULL, CL_PLATFORM_NAME, (char **)&info->platform));
    TRY(read_limits(device, entry));
    TRY(read_extensions(device, info));
    TRY(read_features(device, entry));
    info->cache_bytes = opencl_last_level_cache(info);
    return LATHE_OK;
}

static void forget(backend_entry *entry) {
    free((char *)entry->info.name);
    free((char *)entry->info.driver);
    free((char *)entry->info.platform);
    free((char *)entry->info.extensions);
}

typedef struct entry_list {
    backend_entry *entries;
    size_t count;
} entry_list;

/* Adds what it can, and returns the last failure. */
static lathe_status add_platform(cl_platform_id platform, entry_list *list) {
    cl_device_id devices[MAX_DEVICES];
    cl_uint count;
    TRY(OPENCL_CALL(clGetDeviceIDs, platform, CL_DEVICE_TYPE_ALL, MAX_DEVICES, devices, &count));
    count = MIN(count, MAX_DEVICES);
    if (!count)
        return opencl_fail(CL_DEVICE_NOT_FOUND, "clGetDeviceIDs");
    backend_entry *grown = realloc(list->entries, (list->count + count) * sizeof *grown);
    if (!grown)
        return FAIL_NO_HOST_MEMORY();
    list->entries = grown;

    lathe_status failure = LATHE_OK;
    for (cl_uint i = 0; i < count && failure != LATHE_ERROR_OUT_OF_MEMORY; i++) {
        const lathe_status status = describe(platform, devices[i], &grown[list->count]);
        if (status == LATHE_OK) {
            list->count++;
        } else {
            forget(&grown[list->count]);
            failure = status;
        }
    }
    return failure;
}

static lathe_status list_devices(backend_entry **entries, size_t *count) {
    cl_platform_id platforms[MAX_PLATFORMS];
    cl_uint platform_count = 0;
    const cl_int error = opencl.clGetPlatformIDs(MAX_PLATFORMS, platforms, &platform_count);
    if (error == CL_PLATFORM_NOT_FOUND_KHR || (error == CL_SUCCESS && !platform_count))
        return FAIL(LATHE_ERROR_NOT_FOUND, "the OpenCL loader found no vendor's driver "
                                           "(CL_PLATFORM_NOT_FOUND_KHR): install " OPENCL_DRIVERS);
    TRY(opencl_check(error, "clGetPlatformIDs"));

    /* A broken driver costs only its own devices. */
    entry_list list = {0};
    lathe_status status = LATHE_OK;
    for (cl_uint i = 0; i < MIN(platform_count, MAX_PLATFORMS); i++)
        if ((status = add_platform(platforms[i], &list)) == LATHE_ERROR_OUT_OF_MEMORY)
            break;
    if (list.count && status != LATHE_ERROR_OUT_OF_MEMORY) {
        *entries = list.entries;
        *count = list.count;
        return LATHE_OK;
    }
    for (size_t i = 0; i < list.count; i++)
        forget(&list.entries[i]);
    free(list.entries);
    if (status == LATHE_ERROR_OUT_OF_MEMORY)
        return status;
    return FAIL(LATHE_ERROR_NOT_FOUND,
                "no OpenCL driver has a usable device (%s): if PoCL is installed, set "
                "POCL_CACHE_DIR to a folder that it can write; else install " OPENCL_DRIVERS,
                lathe_last_error());
}

lathe_status opencl_enumerate(backend_entry **entries, size_t *count) {
    TRY(opencl_load());
    TRY(pocl_check_start());
    pocl_cache_locate();
    struct sigaction on_sigfpe;
    sigaction(SIGFPE, NULL, &on_sigfpe);
    const lathe_status status = list_devices(entries, count);
    pocl_share_sigfpe(&on_sigfpe);
    return status;
}
