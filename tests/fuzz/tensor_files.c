/* A libFuzzer entry point for the .npy and safetensors readers. Every tensor that they accept is also copied, so that
 * a shape which reaches past the file is an access that AddressSanitizer sees. */
#include "cli/tensor.h"

static void use(const Tensor *tensor) { release(tensor_values(tensor)); }

static void read_as(const uint8_t *data, size_t size, tilec_type wanted) {
    File file = {"input", memcpy(allocate(size, 1), data, size), size};
    Tensor tensor;
    Problem problem;
    Safetensors archive;
    if (npy_read(&file, wanted, &tensor, &problem)) use(&tensor);
    if (safetensors_open(&file, &archive, &problem)) {
        for (void *at = json_object_iter(archive.entries); at; at = json_object_iter_next(archive.entries, at))
            if (safetensors_read(&archive, json_object_iter_key(at), wanted, &tensor, &problem)) use(&tensor);
        json_decref(archive.entries);
    }
    release(file.data);
}

__attribute__((visibility("default"))) int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size) {
    static const tilec_type wanted[] = {TILEC_F32, TILEC_FP8E4M3, TILEC_FP4E2M1};
    for (int i = 0; i < COUNT(wanted); i++) read_as(data, size, wanted[i]);
    return 0;
}
