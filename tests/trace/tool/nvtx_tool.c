/* Prints the ranges that a program gives to NVTX. */
#define NVTX_NO_IMPL
#include <nvtx3/nvToolsExt.h>
#include <stdio.h>

static int push(const char *name) {
    return printf("[%s ", name);
}

static int pop(void) {
    return printf("]");
}

__attribute__((visibility("default"))) int InitializeInjectionNvtx2(NvtxGetExportTableFunc_t get);

int InitializeInjectionNvtx2(NvtxGetExportTableFunc_t get) {
    const NvtxExportTableVersionInfo *version = get(NVTX_ETID_VERSIONINFO);
    const NvtxExportTableCallbacks *callbacks = get(NVTX_ETID_CALLBACKS);
    if (version->struct_size != sizeof *version || version->version != NVTX_VERSION ||
        callbacks->struct_size != sizeof *callbacks)
        return 0;
    version->SetInjectionNvtxVersion(NVTX_VERSION);

    /* Real tools fill in every module. */
    static const unsigned counts[] = {[NVTX_CB_MODULE_CORE] = NVTX_CBID_CORE_SIZE,
                                      [NVTX_CB_MODULE_CUDA] = NVTX_CBID_CUDA_SIZE,
                                      [NVTX_CB_MODULE_OPENCL] = NVTX_CBID_OPENCL_SIZE,
                                      [NVTX_CB_MODULE_CUDART] = NVTX_CBID_CUDART_SIZE,
                                      [NVTX_CB_MODULE_CORE2] = NVTX_CBID_CORE2_SIZE,
                                      [NVTX_CB_MODULE_SYNC] = NVTX_CBID_SYNC_SIZE};
    NvtxFunctionTable table = NULL;
    for (NvtxCallbackModule module = NVTX_CB_MODULE_SYNC; module >= NVTX_CB_MODULE_CORE; module--) {
        unsigned count;
        if (!callbacks->GetModuleFunctionTable(module, &table, &count) || count != counts[module])
            return 0;
        for (unsigned i = 1; i < count; i++)
            *table[i] = NULL;
    }
    *table[NVTX_CBID_CORE_RangePushA] = (NvtxFunctionPointer)push;
    *table[NVTX_CBID_CORE_RangePop] = (NvtxFunctionPointer)pop;
    return 1;
}
