/* Our subset of the CUDA driver's declarations against cuda.h. */
#include "support/harness.h"

#ifdef HAVE_CUDA_H
/* NOLINTNEXTLINE(bugprone-reserved-identifier): has cuda.h declare every version of every symbol */
#define __CUDA_API_VERSION_INTERNAL
#include <cuda.h>
#include <our_cuda.h>
#endif

#if defined(CUDA_VERSION) && CUDA_VERSION >= 12000

static void expect_same(long long ours, long long theirs, const char *what) {
    if (ours != theirs)
        fail_msg("%s: ours is %lld, cuda.h's %lld", what, ours, theirs);
}

static void constants_match(void **state) {
    (void)state;
#define CONSTANT(name) expect_same(OUR_##name, name, #name);
    CONSTANTS(CONSTANT)
}

static void layouts_match(void **state) {
    (void)state;
#define TYPE(name)                                                                                 \
    expect_same(sizeof(OUR_##name), sizeof(name), "the size of " #name);                           \
    expect_same(_Alignof(OUR_##name) % _Alignof(name), 0, "the misalignment of " #name);
    TYPES(TYPE)
#define FIELD(type, field)                                                                         \
    expect_same(offsetof(OUR_##type, field), offsetof(type, field), #type "." #field)
    FIELD(CUlaunchAttribute, id);
    FIELD(CUlaunchAttribute, value);
    FIELD(CUlaunchAttribute, value.cooperative);
    FIELD(CUlaunchAttribute, value.clusterDim.x);
    FIELD(CUlaunchAttribute, value.clusterDim.y);
    FIELD(CUlaunchAttribute, value.clusterDim.z);
    FIELD(CUlaunchAttribute, value.programmaticStreamSerializationAllowed);
    FIELD(CUlaunchConfig, gridDimX);
    FIELD(CUlaunchConfig, gridDimY);
    FIELD(CUlaunchConfig, gridDimZ);
    FIELD(CUlaunchConfig, blockDimX);
    FIELD(CUlaunchConfig, blockDimY);
    FIELD(CUlaunchConfig, blockDimZ);
    FIELD(CUlaunchConfig, sharedMemBytes);
    FIELD(CUlaunchConfig, hStream);
    FIELD(CUlaunchConfig, attrs);
    FIELD(CUlaunchConfig, numAttrs);
    FIELD(CUmemLocation, type);
    FIELD(CUmemLocation, id);
    FIELD(CUmemAllocationProp, type);
    FIELD(CUmemAllocationProp, location);
    FIELD(CUmemAccessDesc, location);
    FIELD(CUmemAccessDesc, flags);
    FIELD(CUDA_ARRAY3D_DESCRIPTOR, Width);
    FIELD(CUDA_ARRAY3D_DESCRIPTOR, Height);
    FIELD(CUDA_ARRAY3D_DESCRIPTOR, Depth);
    FIELD(CUDA_ARRAY3D_DESCRIPTOR, Format);
    FIELD(CUDA_ARRAY3D_DESCRIPTOR, NumChannels);
    FIELD(CUDA_ARRAY3D_DESCRIPTOR, Flags);
    FIELD(CUDA_RESOURCE_DESC, resType);
    FIELD(CUDA_RESOURCE_DESC, res.array.hArray);
    FIELD(CUDA_RESOURCE_DESC, res.linear.devPtr);
    FIELD(CUDA_RESOURCE_DESC, res.linear.format);
    FIELD(CUDA_RESOURCE_DESC, res.linear.numChannels);
    FIELD(CUDA_RESOURCE_DESC, res.linear.sizeInBytes);
    FIELD(CUDA_RESOURCE_DESC, res.pitch2D.devPtr);
    FIELD(CUDA_RESOURCE_DESC, res.pitch2D.format);
    FIELD(CUDA_RESOURCE_DESC, res.pitch2D.numChannels);
    FIELD(CUDA_RESOURCE_DESC, res.pitch2D.width);
    FIELD(CUDA_RESOURCE_DESC, res.pitch2D.height);
    FIELD(CUDA_RESOURCE_DESC, res.pitch2D.pitchInBytes);
    FIELD(CUDA_RESOURCE_DESC, flags);
    FIELD(CUDA_TEXTURE_DESC, addressMode);
    FIELD(CUDA_TEXTURE_DESC, filterMode);
    FIELD(CUDA_TEXTURE_DESC, flags);
    FIELD(CUDA_TEXTURE_DESC, borderColor);
#if CUDA_VERSION >= 12030
    FIELD(CUgraphEdgeData, from_port);
    FIELD(CUgraphEdgeData, to_port);
    FIELD(CUgraphEdgeData, type);
#endif
    FIELD(CUDA_KERNEL_NODE_PARAMS, func);
    FIELD(CUDA_KERNEL_NODE_PARAMS, gridDimX);
    FIELD(CUDA_KERNEL_NODE_PARAMS, gridDimY);
    FIELD(CUDA_KERNEL_NODE_PARAMS, gridDimZ);
    FIELD(CUDA_KERNEL_NODE_PARAMS, blockDimX);
    FIELD(CUDA_KERNEL_NODE_PARAMS, blockDimY);
    FIELD(CUDA_KERNEL_NODE_PARAMS, blockDimZ);
    FIELD(CUDA_KERNEL_NODE_PARAMS, sharedMemBytes);
    FIELD(CUDA_KERNEL_NODE_PARAMS, kernelParams);
    FIELD(CUDA_KERNEL_NODE_PARAMS, extra);
    FIELD(CUDA_KERNEL_NODE_PARAMS, kern);
    FIELD(CUDA_KERNEL_NODE_PARAMS, ctx);
    FIELD(CUDA_MEMSET_NODE_PARAMS, dst);
    FIELD(CUDA_MEMSET_NODE_PARAMS, pitch);
    FIELD(CUDA_MEMSET_NODE_PARAMS, value);
    FIELD(CUDA_MEMSET_NODE_PARAMS, elementSize);
    FIELD(CUDA_MEMSET_NODE_PARAMS, width);
    FIELD(CUDA_MEMSET_NODE_PARAMS, height);
    FIELD(CUDA_MEMCPY3D, dstXInBytes);
    FIELD(CUDA_MEMCPY3D, dstY);
    FIELD(CUDA_MEMCPY3D, dstZ);
    FIELD(CUDA_MEMCPY3D, dstArray);
    FIELD(CUDA_MEMCPY3D, srcXInBytes);
    FIELD(CUDA_MEMCPY3D, srcY);
    FIELD(CUDA_MEMCPY3D, srcZ);
    FIELD(CUDA_MEMCPY3D, srcArray);
    FIELD(CUDA_MEMCPY3D, srcMemoryType);
    FIELD(CUDA_MEMCPY3D, srcHost);
    FIELD(CUDA_MEMCPY3D, srcDevice);
    FIELD(CUDA_MEMCPY3D, srcPitch);
    FIELD(CUDA_MEMCPY3D, srcHeight);
    FIELD(CUDA_MEMCPY3D, dstMemoryType);
    FIELD(CUDA_MEMCPY3D, dstHost);
    FIELD(CUDA_MEMCPY3D, dstDevice);
    FIELD(CUDA_MEMCPY3D, dstPitch);
    FIELD(CUDA_MEMCPY3D, dstHeight);
    FIELD(CUDA_MEMCPY3D, WidthInBytes);
    FIELD(CUDA_MEMCPY3D, Height);
    FIELD(CUDA_MEMCPY3D, Depth);
    FIELD(CUDA_GRAPH_INSTANTIATE_PARAMS, flags);
    FIELD(CUDA_GRAPH_INSTANTIATE_PARAMS, hUploadStream);
    FIELD(CUDA_GRAPH_INSTANTIATE_PARAMS, hErrNode_out);
    FIELD(CUDA_GRAPH_INSTANTIATE_PARAMS, result_out);
}

/* The parameter lists are read with cuda.h's types, whose layouts are known to be ours. */
static void signatures_match(void **state) {
    (void)state;
#define FUNCTION(symbol, ...)                                                                      \
    expect_same(__builtin_types_compatible_p(__VA_ARGS__, __typeof__(symbol)), 1, #symbol);
    SIGNATURES(FUNCTION)
}

int main(void) {
    const struct CMUnitTest tests[] = {cmocka_unit_test(constants_match),
                                       cmocka_unit_test(layouts_match),
                                       cmocka_unit_test(signatures_match)};
    return cmocka_run_group_tests(tests, NULL, NULL);
}

#else

static void declarations_match(void **state) {
    (void)state;
    skip_because("no cuda.h of CUDA 12 or later was found when the tests were configured");
}

int main(void) {
    const struct CMUnitTest tests[] = {cmocka_unit_test(declarations_match)};
    return cmocka_run_group_tests(tests, NULL, NULL);
}

#endif
