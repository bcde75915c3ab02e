/* Opens libcuda, and words its errors. */
#include "runtime/cuda/driver.h"

#include <dlfcn.h>
#include <stdlib.h>

enum { OLDEST_DRIVER = 12000 }; /* the first with tensor maps and cluster launches */

static const struct {
    const char *symbol;
    size_t offset;
} functions[] = {
#define X(name, suffix) {#name suffix, offsetof(Driver, name)},
    DRIVER_FUNCTIONS(X)
#undef X
};

tilec_status driver_open(Driver *driver, tilec_log **log) {
    /* The driver runs threads of its own, so it is never unloaded. */
    void *library = dlopen("libcuda.so.1", RTLD_NOW | RTLD_NODELETE);
    if (!library) return log_fail(log, TILEC_NO_DEVICE, "no NVIDIA driver is installed (%s)", dlerror());
    const char *missing = NULL;
    for (int i = 0; i < COUNT(functions); i++) {
        void *function = dlsym(library, functions[i].symbol);
        memcpy((char *)driver + functions[i].offset, &function, sizeof function);
        if (!function) missing = functions[i].symbol;
    }
    dlclose(library);
    if (driver->cuDriverGetVersion && !driver->cuDriverGetVersion(&driver->version) && driver->version < OLDEST_DRIVER)
        return log_fail(log, TILEC_NO_DEVICE,
                        "the NVIDIA driver supports CUDA %d.%d, but tilec needs CUDA %d.0 or later",
                        driver->version / 1000, driver->version % 1000 / 10, OLDEST_DRIVER / 1000);
    if (missing) return log_fail(log, TILEC_NO_DEVICE, "libcuda.so.1 lacks %s", missing);
    return CU(driver, cuInit, 0) ? TILEC_NO_DEVICE : TILEC_OK;
}

tilec_status driver_fail(const Driver *driver, CUresult result, const char *call, const char *detail, tilec_log **log) {
    const char *name = NULL, *meaning = NULL;
    if (driver->cuGetErrorName(result, &name) || driver->cuGetErrorString(result, &meaning)) name = meaning = "unknown";
    bool detailed = detail && *detail;
    return log_fail(log, result == CUDA_ERROR_OUT_OF_MEMORY ? TILEC_NO_MEMORY : TILEC_DRIVER,
                    "%s failed: %s (%s, %d)%s%s", call, meaning, name, (int)result, detailed ? "\n" : "",
                    detailed ? detail : "");
}

tilec_status driver_fail_old(const Driver *driver, const char *ptx, tilec_log **log) {
    const char *directive = strstr(ptx, ".version");
    char *end = NULL;
    long major = directive ? strtol(directive + strlen(".version"), &end, 10) : 0;
    long minor = end && *end == '.' ? strtol(end + 1, NULL, 10) : 0;
    /* From the PTX ISA's release notes: 8.0 came with CUDA 12.0 and so on, except that 12.6 brought no new version. */
    long cuda_minor = minor + (major == 8 && minor >= 6);
    return log_fail(
        log, TILEC_DRIVER,
        "the code is PTX %ld.%ld, which needs a driver for CUDA %ld.%ld or later; this one supports CUDA %d.%d", major,
        minor, major + 4, cuda_minor, driver->version / 1000, driver->version % 1000 / 10);
}
