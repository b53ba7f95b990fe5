/* The fake CUDA driver's linker, modules, launches and textures. Whatever name is asked for, a
 * module has one function, one global and one texture reference. */
#include "reliability/fake/code.h"
#include "reliability/fake/cuda.h"

struct CUlinkState_st {
    fake_object object;
    fake_code code;
    char cubin[MAX_CODE_BYTES];
};

struct CUfunc_st {
    fake_object object;
    unsigned max_dynamic_shared_bytes;
};

struct CUmod_st {
    fake_object object;
    CUfunction function;
    CUdeviceptr global;
};

CUresult fake_cuLinkCreate(unsigned count, CUjit_option *keys, void **values, CUlinkState *linker) {
    CUDA_FAKE(NEEDS_RELAXED);
    *linker = fake_create("CUlinkState", sizeof **linker, NULL);
    return CUDA_SUCCESS;
}

CUresult fake_cuLinkAddData(CUlinkState linker, CUjitInputType type, void *data, size_t size,
                            const char *name, unsigned count, CUjit_option *keys, void **values) {
    CUDA_FAKE(NEEDS_RELAXED);
    fake_code_scan(&linker->code, data);
    return CUDA_SUCCESS;
}

CUresult fake_cuLinkComplete(CUlinkState linker, void **cubin, size_t *size) {
    CUDA_FAKE(NEEDS_RELAXED);
    *size = fake_code_to_cubin(&linker->code, linker->cubin);
    *cubin = linker->cubin;
    return CUDA_SUCCESS;
}

CUresult fake_cuLinkDestroy(CUlinkState linker) {
    CUDA_FAKE_RELEASE(linker, "CUlinkState");
}

static void destroy_module(void *object) {
    CUmodule module = object;
    fake_release(module->function, "CUfunction");
    fake_cuda_free(module->global);
}

CUresult fake_cuModuleLoadDataEx(CUmodule *module, const void *code, unsigned count,
                                 CUjit_option *keys, void **values) {
    CUDA_FAKE(NEEDS_RELAXED);
    CUmodule made = *module = fake_create("CUmodule", sizeof *made, destroy_module);
    made->function = fake_create("CUfunction", sizeof *made->function, NULL);
    made->function->max_dynamic_shared_bytes = 48 << 10;
    made->global = fake_cuda_allocate(sizeof(int));
    return CUDA_SUCCESS;
}

CUresult fake_cuModuleUnload(CUmodule module) {
    CUDA_FAKE_RELEASE(module, "CUmodule");
}

CUresult fake_cuModuleGetFunction(CUfunction *function, CUmodule module, const char *name) {
    CUDA_FAKE(NEEDS_RELAXED);
    fake_use(module, "CUmodule");
    *function = module->function;
    return CUDA_SUCCESS;
}

CUresult fake_cuModuleGetGlobal(CUdeviceptr *address, size_t *size, CUmodule module,
                                const char *name) {
    CUDA_FAKE(NEEDS_RELAXED);
    fake_use(module, "CUmodule");
    *address = module->global;
    *size = sizeof(int);
    return CUDA_SUCCESS;
}

CUresult fake_cuFuncGetAttribute(int *value, CUfunction_attribute attribute, CUfunction function) {
    CUDA_FAKE(NEEDS_CONTEXT);
    fake_use(function, "CUfunction");
    *value = attribute == CU_FUNC_ATTRIBUTE_MAX_THREADS_PER_BLOCK ? 1024 : 0;
    return CUDA_SUCCESS;
}

CUresult fake_cuFuncSetAttribute(CUfunction function, CUfunction_attribute attribute, int value) {
    CUDA_FAKE(NEEDS_CONTEXT);
    fake_use(function, "CUfunction");
    if (attribute == CU_FUNC_ATTRIBUTE_MAX_DYNAMIC_SHARED_SIZE_BYTES)
        function->max_dynamic_shared_bytes = (unsigned)value;
    return CUDA_SUCCESS;
}

CUresult fake_cuOccupancyMaxPotentialBlockSize(int *blocks, int *threads, CUfunction function,
                                               CUoccupancyB2DSize shared_for, size_t shared_bytes,
                                               int limit) {
    CUDA_FAKE(NEEDS_CONTEXT);
    fake_use(function, "CUfunction");
    *blocks = 264;
    *threads = 1024;
    return CUDA_SUCCESS;
}

CUresult fake_cuOccupancyMaxActiveClusters(int *clusters, CUfunction function,
                                           const CUlaunchConfig *config) {
    CUDA_FAKE(NEEDS_CONTEXT);
    *clusters = 16;
    return CUDA_SUCCESS;
}

CUresult fake_cuTensorMapEncodeTiled(CUtensorMap *map, CUtensorMapDataType type, uint32_t rank,
                                     void *address, const uint64_t *sizes, const uint64_t *strides,
                                     const uint32_t *box, const uint32_t *steps,
                                     CUtensorMapInterleave interleave, CUtensorMapSwizzle swizzle,
                                     CUtensorMapL2promotion promotion,
                                     CUtensorMapFloatOOBfill fill) {
    CUDA_FAKE(NEEDS_CONTEXT);
    fake_require((uintptr_t)map % 64 == 0 && (uintptr_t)address % 16 == 0, "misaligned");
    return CUDA_SUCCESS;
}

CUresult fake_cuLaunchKernelEx(const CUlaunchConfig *config, CUfunction function, void **params,
                               void **extra) {
    CUDA_FAKE(NEEDS_CONTEXT);
    fake_use(function, "CUfunction");
    fake_require(config->sharedMemBytes <= function->max_dynamic_shared_bytes,
                 "too much shared memory");
    fake_cuda_submit(config->hStream,
                     &(fake_work){CU_GRAPH_NODE_TYPE_KERNEL, .kernel.func = function});
    return CUDA_SUCCESS;
}

CUresult fake_cuModuleGetTexRef(CUtexref *reference, CUmodule module, const char *name) {
    CUDA_FAKE(NEEDS_CONTEXT);
    *reference = fake_use(module, "CUmodule");
    return CUDA_SUCCESS;
}

CUresult fake_cuTexRefSetFormat(CUtexref reference, CUarray_format format, int channels) {
    CUDA_FAKE(NEEDS_CONTEXT);
    return CUDA_SUCCESS;
}

CUresult fake_cuTexRefSetFlags(CUtexref reference, unsigned flags) {
    CUDA_FAKE(NEEDS_CONTEXT);
    return CUDA_SUCCESS;
}

CUresult fake_cuTexRefSetAddress(size_t *skipped, CUtexref reference, CUdeviceptr address,
                                 size_t size) {
    CUDA_FAKE(NEEDS_CONTEXT);
    fake_cuda_bytes(address, size);
    *skipped = 0;
    return CUDA_SUCCESS;
}

CUresult fake_cuTexObjectCreate(CUtexObject *texture, const CUDA_RESOURCE_DESC *memory,
                                const CUDA_TEXTURE_DESC *sampling,
                                const CUDA_RESOURCE_VIEW_DESC *view) {
    CUDA_FAKE(NEEDS_RELAXED);
    if (memory->resType == CU_RESOURCE_TYPE_ARRAY)
        fake_use(memory->res.array.hArray, "CUarray");
    else
        fake_cuda_bytes(memory->res.linear.devPtr, memory->res.linear.sizeInBytes);
    *texture = (uintptr_t)fake_create("CUtexObject", sizeof(fake_object), NULL);
    return CUDA_SUCCESS;
}

CUresult fake_cuTexObjectDestroy(CUtexObject texture) {
    CUDA_FAKE_RELEASE((void *)(uintptr_t)texture, "CUtexObject");
}
