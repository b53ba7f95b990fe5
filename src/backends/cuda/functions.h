/* The CUDA driver's functions, each by one exact symbol. Required ones are in every driver
 * from 12.0 on; an optional one is NULL in a driver that lacks it, which costs one feature. A field
 * carries a version suffix only where it is the later of two forms. */
#pragma once

#define CUDA_FUNCTIONS(X)                                                                          \
    X(REQUIRED, CUresult, cuInit, "cuInit", (unsigned))                                            \
    X(REQUIRED, CUresult, cuDriverGetVersion, "cuDriverGetVersion", (int *))                       \
    X(REQUIRED, CUresult, cuGetErrorName, "cuGetErrorName", (CUresult, const char **))             \
    X(REQUIRED, CUresult, cuGetErrorString, "cuGetErrorString", (CUresult, const char **))         \
    X(OPTIONAL, CUresult, cuLogsCurrent, "cuLogsCurrent", (CUlogIterator *, unsigned))             \
    X(OPTIONAL, CUresult, cuLogsDumpToMemory, "cuLogsDumpToMemory",                                \
      (CUlogIterator *, char *, size_t *, unsigned))                                               \
    X(REQUIRED, CUresult, cuDeviceGetCount, "cuDeviceGetCount", (int *))                           \
    X(REQUIRED, CUresult, cuDeviceGet, "cuDeviceGet", (CUdevice *, int))                           \
    X(REQUIRED, CUresult, cuDeviceGetName, "cuDeviceGetName", (char *, int, CUdevice))             \
    X(REQUIRED, CUresult, cuDeviceGetUuid, "cuDeviceGetUuid_v2", (CUuuid *, CUdevice))             \
    X(REQUIRED, CUresult, cuDeviceTotalMem, "cuDeviceTotalMem_v2", (size_t *, CUdevice))           \
    X(REQUIRED, CUresult, cuDeviceGetAttribute, "cuDeviceGetAttribute",                            \
      (int *, CUdevice_attribute, CUdevice))                                                       \
    X(REQUIRED, CUresult, cuDevicePrimaryCtxRetain, "cuDevicePrimaryCtxRetain",                    \
      (CUcontext *, CUdevice))                                                                     \
    X(REQUIRED, CUresult, cuDevicePrimaryCtxRelease, "cuDevicePrimaryCtxRelease_v2", (CUdevice))   \
    X(REQUIRED, CUresult, cuDeviceCanAccessPeer, "cuDeviceCanAccessPeer",                          \
      (int *, CUdevice, CUdevice))                                                                 \
    X(REQUIRED, CUresult, cuCtxEnablePeerAccess, "cuCtxEnablePeerAccess", (CUcontext, unsigned))   \
    X(REQUIRED, CUresult, cuCtxGetCurrent, "cuCtxGetCurrent", (CUcontext *))                       \
    X(REQUIRED, CUresult, cuCtxSetCurrent, "cuCtxSetCurrent", (CUcontext))                         \
    X(REQUIRED, CUresult, cuCtxGetStreamPriorityRange, "cuCtxGetStreamPriorityRange",              \
      (int *, int *))                                                                              \
    X(REQUIRED, CUresult, cuStreamCreateWithPriority, "cuStreamCreateWithPriority",                \
      (CUstream *, unsigned, int))                                                                 \
    X(REQUIRED, CUresult, cuStreamDestroy, "cuStreamDestroy_v2", (CUstream))                       \
    X(REQUIRED, CUresult, cuStreamGetCtx, "cuStreamGetCtx", (CUstream, CUcontext *))               \
    X(REQUIRED, CUresult, cuStreamSynchronize, "cuStreamSynchronize", (CUstream))                  \
    X(REQUIRED, CUresult, cuStreamQuery, "cuStreamQuery", (CUstream))                              \
    X(REQUIRED, CUresult, cuStreamWaitEvent, "cuStreamWaitEvent", (CUstream, CUevent, unsigned))   \
    X(REQUIRED, CUresult, cuStreamWaitValue32, "cuStreamWaitValue32_v2",                           \
      (CUstream, CUdeviceptr, uint32_t, unsigned))                                                 \
    X(REQUIRED, CUresult, cuStreamWriteValue32, "cuStreamWriteValue32_v2",                         \
      (CUstream, CUdeviceptr, uint32_t, unsigned))                                                 \
    X(REQUIRED, CUresult, cuStreamAddCallback, "cuStreamAddCallback",                              \
      (CUstream, CUstreamCallback, void *, unsigned))                                              \
    X(REQUIRED, CUresult, cuLaunchHostFunc, "cuLaunchHostFunc", (CUstream, CUhostFn, void *))      \
    X(REQUIRED, CUresult, cuEventCreate, "cuEventCreate", (CUevent *, unsigned))                   \
    X(REQUIRED, CUresult, cuEventDestroy, "cuEventDestroy_v2", (CUevent))                          \
    X(REQUIRED, CUresult, cuEventRecord, "cuEventRecord", (CUevent, CUstream))                     \
    X(REQUIRED, CUresult, cuEventRecordWithFlags, "cuEventRecordWithFlags",                        \
      (CUevent, CUstream, unsigned))                                                               \
    X(REQUIRED, CUresult, cuEventSynchronize, "cuEventSynchronize", (CUevent))                     \
    X(REQUIRED, CUresult, cuEventQuery, "cuEventQuery", (CUevent))                                 \
    X(REQUIRED, CUresult, cuEventElapsedTime, "cuEventElapsedTime", (float *, CUevent, CUevent))   \
    X(REQUIRED, CUresult, cuMemGetInfo, "cuMemGetInfo_v2", (size_t *, size_t *))                   \
    X(REQUIRED, CUresult, cuMemAlloc, "cuMemAlloc_v2", (CUdeviceptr *, size_t))                    \
    X(REQUIRED, CUresult, cuMemFree, "cuMemFree_v2", (CUdeviceptr))                                \
    X(REQUIRED, CUresult, cuMemHostAlloc, "cuMemHostAlloc", (void **, size_t, unsigned))           \
    X(REQUIRED, CUresult, cuMemFreeHost, "cuMemFreeHost", (void *))                                \
    X(REQUIRED, CUresult, cuPointerGetAttributes, "cuPointerGetAttributes",                        \
      (unsigned, CUpointer_attribute *, void **, CUdeviceptr))                                     \
    X(REQUIRED, CUresult, cuMemcpyHtoDAsync, "cuMemcpyHtoDAsync_v2",                               \
      (CUdeviceptr, const void *, size_t, CUstream))                                               \
    X(REQUIRED, CUresult, cuMemcpyDtoHAsync, "cuMemcpyDtoHAsync_v2",                               \
      (void *, CUdeviceptr, size_t, CUstream))                                                     \
    X(REQUIRED, CUresult, cuMemcpyDtoDAsync, "cuMemcpyDtoDAsync_v2",                               \
      (CUdeviceptr, CUdeviceptr, size_t, CUstream))                                                \
    X(REQUIRED, CUresult, cuMemsetD8Async, "cuMemsetD8Async",                                      \
      (CUdeviceptr, unsigned char, size_t, CUstream))                                              \
    X(REQUIRED, CUresult, cuMemsetD16Async, "cuMemsetD16Async",                                    \
      (CUdeviceptr, unsigned short, size_t, CUstream))                                             \
    X(REQUIRED, CUresult, cuMemsetD32Async, "cuMemsetD32Async",                                    \
      (CUdeviceptr, unsigned, size_t, CUstream))                                                   \
    X(OPTIONAL, CUresult, cuMemHostRegister, "cuMemHostRegister_v2", (void *, size_t, unsigned))   \
    X(OPTIONAL, CUresult, cuMemHostUnregister, "cuMemHostUnregister", (void *))                    \
    X(OPTIONAL, CUresult, cuMemGetAllocationGranularity, "cuMemGetAllocationGranularity",          \
      (size_t *, const CUmemAllocationProp *, CUmemAllocationGranularity_flags))                   \
    X(OPTIONAL, CUresult, cuMemAddressReserve, "cuMemAddressReserve",                              \
      (CUdeviceptr *, size_t, size_t, CUdeviceptr, unsigned long long))                            \
    X(OPTIONAL, CUresult, cuMemAddressFree, "cuMemAddressFree", (CUdeviceptr, size_t))             \
    X(OPTIONAL, CUresult, cuMemCreate, "cuMemCreate",                                              \
      (CUmemGenericAllocationHandle *, size_t, const CUmemAllocationProp *, unsigned long long))   \
    X(OPTIONAL, CUresult, cuMemRelease, "cuMemRelease", (CUmemGenericAllocationHandle))            \
    X(OPTIONAL, CUresult, cuMemMap, "cuMemMap",                                                    \
      (CUdeviceptr, size_t, size_t, CUmemGenericAllocationHandle, unsigned long long))             \
    X(OPTIONAL, CUresult, cuMemUnmap, "cuMemUnmap", (CUdeviceptr, size_t))                         \
    X(OPTIONAL, CUresult, cuMemSetAccess, "cuMemSetAccess",                                        \
      (CUdeviceptr, size_t, const CUmemAccessDesc *, size_t))                                      \
    X(OPTIONAL, CUresult, cuArray3DCreate, "cuArray3DCreate_v2",                                   \
      (CUarray *, const CUDA_ARRAY3D_DESCRIPTOR *))                                                \
    X(OPTIONAL, CUresult, cuArrayDestroy, "cuArrayDestroy", (CUarray))                             \
    X(OPTIONAL, CUresult, cuSurfObjectCreate, "cuSurfObjectCreate",                                \
      (CUsurfObject *, const CUDA_RESOURCE_DESC *))                                                \
    X(OPTIONAL, CUresult, cuSurfObjectDestroy, "cuSurfObjectDestroy", (CUsurfObject))              \
    X(OPTIONAL, CUresult, cuMemcpy3DAsync, "cuMemcpy3DAsync_v2",                                   \
      (const CUDA_MEMCPY3D *, CUstream))                                                           \
    X(OPTIONAL, CUresult, cuMemsetD2D32Async, "cuMemsetD2D32Async",                                \
      (CUdeviceptr, size_t, unsigned, size_t, size_t, CUstream))                                   \
    X(REQUIRED, CUresult, cuLinkCreate, "cuLinkCreate_v2",                                         \
      (unsigned, CUjit_option *, void **, CUlinkState *))                                          \
    X(REQUIRED, CUresult, cuLinkAddData, "cuLinkAddData_v2",                                       \
      (CUlinkState, CUjitInputType, void *, size_t, const char *, unsigned, CUjit_option *,        \
       void **))                                                                                   \
    X(REQUIRED, CUresult, cuLinkComplete, "cuLinkComplete", (CUlinkState, void **, size_t *))      \
    X(REQUIRED, CUresult, cuLinkDestroy, "cuLinkDestroy", (CUlinkState))                           \
    X(REQUIRED, CUresult, cuModuleLoadDataEx, "cuModuleLoadDataEx",                                \
      (CUmodule *, const void *, unsigned, CUjit_option *, void **))                               \
    X(REQUIRED, CUresult, cuModuleUnload, "cuModuleUnload", (CUmodule))                            \
    X(REQUIRED, CUresult, cuModuleGetFunction, "cuModuleGetFunction",                              \
      (CUfunction *, CUmodule, const char *))                                                      \
    X(REQUIRED, CUresult, cuModuleGetGlobal, "cuModuleGetGlobal_v2",                               \
      (CUdeviceptr *, size_t *, CUmodule, const char *))                                           \
    X(REQUIRED, CUresult, cuModuleGetTexRef, "cuModuleGetTexRef",                                  \
      (CUtexref *, CUmodule, const char *))                                                        \
    X(OPTIONAL, CUresult, cuModuleGetFunctionCount, "cuModuleGetFunctionCount",                    \
      (unsigned *, CUmodule))                                                                      \
    X(OPTIONAL, CUresult, cuModuleEnumerateFunctions, "cuModuleEnumerateFunctions",                \
      (CUfunction *, unsigned, CUmodule))                                                          \
    X(OPTIONAL, CUresult, cuFuncGetName, "cuFuncGetName", (const char **, CUfunction))             \
    X(OPTIONAL, CUresult, cuFuncGetParamInfo, "cuFuncGetParamInfo",                                \
      (CUfunction, size_t, size_t *, size_t *))                                                    \
    X(REQUIRED, CUresult, cuFuncGetAttribute, "cuFuncGetAttribute",                                \
      (int *, CUfunction_attribute, CUfunction))                                                   \
    X(REQUIRED, CUresult, cuFuncSetAttribute, "cuFuncSetAttribute",                                \
      (CUfunction, CUfunction_attribute, int))                                                     \
    X(REQUIRED, CUresult, cuOccupancyMaxPotentialBlockSize, "cuOccupancyMaxPotentialBlockSize",    \
      (int *, int *, CUfunction, CUoccupancyB2DSize, size_t, int))                                 \
    X(REQUIRED, CUresult, cuOccupancyMaxActiveBlocksPerMultiprocessor,                             \
      "cuOccupancyMaxActiveBlocksPerMultiprocessor", (int *, CUfunction, int, size_t))             \
    X(REQUIRED, CUresult, cuOccupancyMaxActiveClusters, "cuOccupancyMaxActiveClusters",            \
      (int *, CUfunction, const CUlaunchConfig *))                                                 \
    X(REQUIRED, CUresult, cuLaunchKernelEx, "cuLaunchKernelEx",                                    \
      (const CUlaunchConfig *, CUfunction, void **, void **))                                      \
    X(REQUIRED, CUresult, cuTexObjectCreate, "cuTexObjectCreate",                                  \
      (CUtexObject *, const CUDA_RESOURCE_DESC *, const CUDA_TEXTURE_DESC *,                       \
       const CUDA_RESOURCE_VIEW_DESC *))                                                           \
    X(REQUIRED, CUresult, cuTexObjectDestroy, "cuTexObjectDestroy", (CUtexObject))                 \
    X(REQUIRED, CUresult, cuTexRefSetAddress, "cuTexRefSetAddress_v2",                             \
      (size_t *, CUtexref, CUdeviceptr, size_t))                                                   \
    X(REQUIRED, CUresult, cuTexRefSetFormat, "cuTexRefSetFormat", (CUtexref, CUarray_format, int)) \
    X(REQUIRED, CUresult, cuTexRefSetFlags, "cuTexRefSetFlags", (CUtexref, unsigned))              \
    X(REQUIRED, CUresult, cuTensorMapEncodeTiled, "cuTensorMapEncodeTiled",                        \
      (CUtensorMap *, CUtensorMapDataType, uint32_t, void *, const uint64_t *, const uint64_t *,   \
       const uint32_t *, const uint32_t *, CUtensorMapInterleave, CUtensorMapSwizzle,              \
       CUtensorMapL2promotion, CUtensorMapFloatOOBfill))                                           \
    X(REQUIRED, CUresult, cuThreadExchangeStreamCaptureMode, "cuThreadExchangeStreamCaptureMode",  \
      (CUstreamCaptureMode *))                                                                     \
    X(REQUIRED, CUresult, cuStreamBeginCapture, "cuStreamBeginCapture_v2",                         \
      (CUstream, CUstreamCaptureMode))                                                             \
    X(REQUIRED, CUresult, cuStreamEndCapture, "cuStreamEndCapture", (CUstream, CUgraph *))         \
    X(REQUIRED, CUresult, cuStreamIsCapturing, "cuStreamIsCapturing",                              \
      (CUstream, CUstreamCaptureStatus *))                                                         \
    X(REQUIRED, CUresult, cuStreamGetCaptureInfo, "cuStreamGetCaptureInfo_v2",                     \
      (CUstream, CUstreamCaptureStatus *, uint64_t *, CUgraph *, const CUgraphNode **, size_t *))  \
    X(OPTIONAL, CUresult, cuStreamGetCaptureInfo_v3, "cuStreamGetCaptureInfo_v3",                  \
      (CUstream, CUstreamCaptureStatus *, uint64_t *, CUgraph *, const CUgraphNode **,             \
       const CUgraphEdgeData **, size_t *))                                                        \
    X(REQUIRED, CUresult, cuStreamUpdateCaptureDependencies, "cuStreamUpdateCaptureDependencies",  \
      (CUstream, CUgraphNode *, size_t, unsigned))                                                 \
    X(REQUIRED, CUresult, cuGraphCreate, "cuGraphCreate", (CUgraph *, unsigned))                   \
    X(REQUIRED, CUresult, cuGraphDestroy, "cuGraphDestroy", (CUgraph))                             \
    X(REQUIRED, CUresult, cuGraphGetNodes, "cuGraphGetNodes", (CUgraph, CUgraphNode *, size_t *))  \
    X(REQUIRED, CUresult, cuGraphNodeGetType, "cuGraphNodeGetType",                                \
      (CUgraphNode, CUgraphNodeType *))                                                            \
    X(REQUIRED, CUresult, cuGraphNodeGetDependencies, "cuGraphNodeGetDependencies",                \
      (CUgraphNode, CUgraphNode *, size_t *))                                                      \
    X(OPTIONAL, CUresult, cuGraphNodeGetDependencies_v2, "cuGraphNodeGetDependencies_v2",          \
      (CUgraphNode, CUgraphNode *, CUgraphEdgeData *, size_t *))                                   \
    X(REQUIRED, CUresult, cuGraphKernelNodeGetAttribute, "cuGraphKernelNodeGetAttribute",          \
      (CUgraphNode, CUlaunchAttributeID, CUlaunchAttributeValue *))                                \
    X(REQUIRED, CUresult, cuGraphMemsetNodeGetParams, "cuGraphMemsetNodeGetParams",                \
      (CUgraphNode, CUDA_MEMSET_NODE_PARAMS *))                                                    \
    X(REQUIRED, CUresult, cuGraphMemcpyNodeGetParams, "cuGraphMemcpyNodeGetParams",                \
      (CUgraphNode, CUDA_MEMCPY3D *))                                                              \
    X(REQUIRED, CUresult, cuGraphAddKernelNode, "cuGraphAddKernelNode_v2",                         \
      (CUgraphNode *, CUgraph, const CUgraphNode *, size_t, const CUDA_KERNEL_NODE_PARAMS *))      \
    X(REQUIRED, CUresult, cuGraphAddMemcpyNode, "cuGraphAddMemcpyNode",                            \
      (CUgraphNode *, CUgraph, const CUgraphNode *, size_t, const CUDA_MEMCPY3D *, CUcontext))     \
    X(REQUIRED, CUresult, cuGraphAddMemsetNode, "cuGraphAddMemsetNode",                            \
      (CUgraphNode *, CUgraph, const CUgraphNode *, size_t, const CUDA_MEMSET_NODE_PARAMS *,       \
       CUcontext))                                                                                 \
    X(REQUIRED, CUresult, cuGraphAddChildGraphNode, "cuGraphAddChildGraphNode",                    \
      (CUgraphNode *, CUgraph, const CUgraphNode *, size_t, CUgraph))                              \
    X(REQUIRED, CUresult, cuGraphAddEmptyNode, "cuGraphAddEmptyNode",                              \
      (CUgraphNode *, CUgraph, const CUgraphNode *, size_t))                                       \
    X(OPTIONAL, CUresult, cuGraphAddDependencies_v2, "cuGraphAddDependencies_v2",                  \
      (CUgraph, const CUgraphNode *, const CUgraphNode *, const CUgraphEdgeData *, size_t))        \
    X(REQUIRED, CUresult, cuGraphKernelNodeGetParams, "cuGraphKernelNodeGetParams_v2",             \
      (CUgraphNode, CUDA_KERNEL_NODE_PARAMS *))                                                    \
    X(REQUIRED, CUresult, cuGraphKernelNodeSetAttribute, "cuGraphKernelNodeSetAttribute",          \
      (CUgraphNode, CUlaunchAttributeID, const CUlaunchAttributeValue *))                          \
    X(REQUIRED, CUresult, cuGraphInstantiateWithParams, "cuGraphInstantiateWithParams",            \
      (CUgraphExec *, CUgraph, CUDA_GRAPH_INSTANTIATE_PARAMS *))                                   \
    X(REQUIRED, CUresult, cuGraphUpload, "cuGraphUpload", (CUgraphExec, CUstream))                 \
    X(REQUIRED, CUresult, cuGraphLaunch, "cuGraphLaunch", (CUgraphExec, CUstream))                 \
    X(REQUIRED, CUresult, cuGraphExecDestroy, "cuGraphExecDestroy", (CUgraphExec))                 \
    X(REQUIRED, CUresult, cuGraphExecKernelNodeSetParams, "cuGraphExecKernelNodeSetParams_v2",     \
      (CUgraphExec, CUgraphNode, const CUDA_KERNEL_NODE_PARAMS *))                                 \
    X(REQUIRED, CUresult, cuGraphExecMemcpyNodeSetParams, "cuGraphExecMemcpyNodeSetParams",        \
      (CUgraphExec, CUgraphNode, const CUDA_MEMCPY3D *, CUcontext))                                \
    X(REQUIRED, CUresult, cuGraphExecMemsetNodeSetParams, "cuGraphExecMemsetNodeSetParams",        \
      (CUgraphExec, CUgraphNode, const CUDA_MEMSET_NODE_PARAMS *, CUcontext))                      \
    X(REQUIRED, CUresult, cuGraphExecChildGraphNodeSetParams,                                      \
      "cuGraphExecChildGraphNodeSetParams", (CUgraphExec, CUgraphNode, CUgraph))                   \
    X(REQUIRED, CUresult, cuUserObjectCreate, "cuUserObjectCreate",                                \
      (CUuserObject *, void *, CUhostFn, unsigned, unsigned))                                      \
    X(REQUIRED, CUresult, cuUserObjectRelease, "cuUserObjectRelease", (CUuserObject, unsigned))    \
    X(REQUIRED, CUresult, cuGraphRetainUserObject, "cuGraphRetainUserObject",                      \
      (CUgraph, CUuserObject, unsigned, unsigned))
