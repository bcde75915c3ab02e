/* What libtilec_loader has in place of the compiler's devices. */
#include "runtime/device.h"

const DeviceOps *device_ops(tilec_device_kind kind) { return kind == TILEC_GPU ? &gpu_ops : NULL; }
