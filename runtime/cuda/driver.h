/* The CUDA driver, opened at run time so that everything else works without one. */
#pragma once

#include <cuda.h>

#include "runtime/log.h"

/* Each function, and the suffix of the symbol that has cuda.h's type and that every CUDA 12 driver exports. */
#define DRIVER_FUNCTIONS(X)                                                                                            \
    X(cuInit, "")                                                                                                      \
    X(cuDriverGetVersion, "")                                                                                          \
    X(cuGetErrorName, "")                                                                                              \
    X(cuGetErrorString, "")                                                                                            \
    X(cuDeviceGet, "")                                                                                                 \
    X(cuDeviceGetCount, "")                                                                                            \
    X(cuDeviceGetName, "")                                                                                             \
    X(cuDeviceGetAttribute, "")                                                                                        \
    X(cuDeviceTotalMem, "_v2")                                                                                         \
    X(cuDevicePrimaryCtxRetain, "")                                                                                    \
    X(cuDevicePrimaryCtxRelease, "_v2")                                                                                \
    X(cuCtxGetCurrent, "")                                                                                             \
    X(cuCtxPushCurrent, "_v2")                                                                                         \
    X(cuCtxPopCurrent, "_v2")                                                                                          \
    X(cuCtxGetDevice, "")                                                                                              \
    X(cuCtxSynchronize, "")                                                                                            \
    X(cuModuleLoadDataEx, "")                                                                                          \
    X(cuModuleUnload, "")                                                                                              \
    X(cuModuleGetFunction, "")                                                                                         \
    X(cuFuncSetAttribute, "")                                                                                          \
    X(cuOccupancyMaxActiveBlocksPerMultiprocessor, "")                                                                 \
    X(cuOccupancyMaxActiveClusters, "")                                                                                \
    X(cuTensorMapEncodeTiled, "")                                                                                      \
    X(cuLaunchKernelEx, "")                                                                                            \
    X(cuMemAlloc, "_v2")                                                                                               \
    X(cuMemFree, "_v2")                                                                                                \
    X(cuMemcpyHtoD, "_v2")                                                                                             \
    X(cuMemcpyDtoH, "_v2")                                                                                             \
    X(cuMemcpyDtoD, "_v2")                                                                                             \
    X(cuMemsetD8, "_v2")                                                                                               \
    X(cuMemPoolCreate, "")                                                                                             \
    X(cuMemPoolDestroy, "")                                                                                            \
    X(cuMemPoolSetAttribute, "")                                                                                       \
    X(cuMemAllocFromPoolAsync, "")                                                                                     \
    X(cuMemFreeAsync, "")                                                                                              \
    X(cuStreamCreate, "")                                                                                              \
    X(cuStreamDestroy, "_v2")                                                                                          \
    X(cuStreamSynchronize, "")                                                                                         \
    X(cuThreadExchangeStreamCaptureMode, "")                                                                           \
    X(cuStreamBeginCapture, "_v2")                                                                                     \
    X(cuStreamEndCapture, "")                                                                                          \
    X(cuGraphInstantiateWithFlags, "")                                                                                 \
    X(cuGraphUpload, "")                                                                                               \
    X(cuGraphLaunch, "")                                                                                               \
    X(cuGraphExecDestroy, "")                                                                                          \
    X(cuGraphDestroy, "")                                                                                              \
    X(cuEventCreate, "")                                                                                               \
    X(cuEventRecord, "")                                                                                               \
    X(cuEventElapsedTime, "")                                                                                          \
    X(cuEventDestroy, "_v2")

typedef struct {
#define X(name, suffix) __typeof__(name) *name;
    DRIVER_FUNCTIONS(X)
#undef X
    int version;
} Driver;

tilec_status driver_open(Driver *driver, tilec_log **log);
/* Logs the failure of `call`, with `detail` after it, which may be NULL. */
tilec_status driver_fail(const Driver *driver, CUresult result, const char *call, const char *detail, tilec_log **log);
/* Says which CUDA version the PTX needs, and which the driver has. */
tilec_status driver_fail_old(const Driver *driver, const char *ptx, tilec_log **log);

static inline tilec_status driver_check(const Driver *driver, CUresult result, const char *call, tilec_log **log) {
    return result ? driver_fail(driver, result, call, NULL, log) : TILEC_OK;
}

/* Calls the driver, reporting to the `log` in scope. */
#define CU(driver, name, ...) driver_check(driver, (driver)->name(__VA_ARGS__), #name, log)
