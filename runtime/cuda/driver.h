/* The part of NVIDIA's driver interface that the runtime uses, so that building it needs no CUDA toolkit.
 * A test compares it with cuda.h. Every function returns a CUresult. */
#ifndef TENON_DRIVER_H
#define TENON_DRIVER_H

#include <stddef.h>

typedef unsigned long long tn_address;

enum {
    TN_CUDA_ERROR_INVALID_VALUE = 1,
    TN_CUDA_ERROR_OUT_OF_MEMORY = 2,
    TN_CUDA_ERROR_NO_DEVICE = 100,
    TN_CUDA_ERROR_INVALID_DEVICE = 101,
    TN_CUDA_ERROR_INVALID_IMAGE = 200,
    TN_CUDA_ERROR_INVALID_CONTEXT = 201,
    TN_CUDA_ERROR_NOT_FOUND = 500,
    TN_CUDA_ERROR_LAUNCH_FAILED = 719,
    TN_CUDA_ERROR_STREAM_CAPTURE_UNSUPPORTED = 900,
    TN_CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MAJOR = 75,
    TN_CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MINOR = 76,
    TN_CU_DEVICE_ATTRIBUTE_MAX_SHARED_MEMORY_PER_BLOCK_OPTIN = 97,
    TN_CU_FUNC_ATTRIBUTE_MAX_DYNAMIC_SHARED_SIZE_BYTES = 8,
    TN_CU_STREAM_NON_BLOCKING = 1,
    TN_CU_STREAM_CAPTURE_MODE_THREAD_LOCAL = 1
};

#define TN_DRIVER_FUNCTIONS(X)                                                                                      \
    X(cuGetErrorString, int error, const char **text)                                                               \
    X(cuInit, unsigned flags)                                                                                       \
    X(cuDeviceGetCount, int *count)                                                                                 \
    X(cuDeviceGet, int *device, int ordinal)                                                                        \
    X(cuDeviceGetAttribute, int *value, int attribute, int device)                                                  \
    X(cuDevicePrimaryCtxRetain, void **context, int device)                                                         \
    X(cuDevicePrimaryCtxRelease_v2, int device)                                                                     \
    X(cuCtxPushCurrent_v2, void *context)                                                                           \
    X(cuCtxPopCurrent_v2, void **context)                                                                           \
    X(cuModuleLoadData, void **module, const void *image)                                                           \
    X(cuModuleUnload, void *module)                                                                                 \
    X(cuModuleGetFunction, void **function, void *module, const char *name)                                         \
    X(cuFuncSetAttribute, void *function, int attribute, int value)                                                 \
    X(cuMemAlloc_v2, tn_address *address, size_t bytes)                                                             \
    X(cuMemFree_v2, tn_address address)                                                                             \
    X(cuMemcpyHtoDAsync_v2, tn_address to, const void *from, size_t bytes, void *stream)                            \
    X(cuMemcpyDtoHAsync_v2, void *to, tn_address from, size_t bytes, void *stream)                                  \
    X(cuMemcpyDtoDAsync_v2, tn_address to, tn_address from, size_t bytes, void *stream)                             \
    X(cuMemsetD32Async, tn_address to, unsigned value, size_t count, void *stream)                                  \
    X(cuLaunchKernel, void *function, unsigned blocks_x, unsigned blocks_y, unsigned blocks_z, unsigned threads_x,  \
      unsigned threads_y, unsigned threads_z, unsigned shared_bytes, void *stream, void **parameters, void **extra) \
    X(cuStreamCreate, void **stream, unsigned flags)                                                                \
    X(cuStreamDestroy_v2, void *stream)                                                                             \
    X(cuStreamSynchronize, void *stream)                                                                            \
    X(cuStreamBeginCapture_v2, void *stream, int mode)                                                              \
    X(cuStreamEndCapture, void *stream, void **graph)                                                               \
    X(cuGraphInstantiateWithFlags, void **executable, void *graph, unsigned long long flags)                        \
    X(cuGraphLaunch, void *executable, void *stream)                                                                \
    X(cuGraphDestroy, void *graph)                                                                                  \
    X(cuGraphExecDestroy, void *executable)                                                                         \
    X(cuEventCreate, void **event, unsigned flags)                                                                  \
    X(cuEventDestroy_v2, void *event)                                                                               \
    X(cuEventRecord, void *event, void *stream)                                                                     \
    X(cuEventElapsedTime, float *milliseconds, void *start, void *end)

#endif
