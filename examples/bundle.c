/* Runs a GEMM that was compiled ahead of time, in a program with no compiler in it.
 *     tilec build ../kernels/gemm.tile -D OUT=f32 -o matmul
 *     cc bundle.c -I. $(pkg-config --cflags --libs tilec_loader) -o bundle && ./bundle matmul.tilec */
#include <fcntl.h>
#include <stdio.h>
#include <sys/mman.h>
#include <unistd.h>

#include "matmul.h"

enum { M = 100, N = 72, K = 128, BF16_ONE = 0x3F80 };

static tilec_status multiply(const struct matmul *bundle, tilec_device *gpu, void *ones, void *c, tilec_log **log) {
    static uint16_t host[M * K];
    for (int i = 0; i < M * K; i++) host[i] = BF16_ONE;
    float corner;
    matmul_gemm_args args = {.M = M, .N = N, .K = K, .a = ones, .b = ones, .c = c};
    tilec_status status = tilec_write(gpu, ones, host, sizeof host, log);
    if (!status) status = matmul_gemm(bundle, gpu, &args, NULL, log);
    if (!status) status = tilec_read(gpu, &corner, &args.c[M * N - 1], sizeof corner, log);
    if (!status) printf("%s: c[%d, %d] = %g\n", tilec_device_describe(gpu)->name, M - 1, N - 1, corner);
    return status;
}

int main(int argc, char **argv) {
    const char *path = argc > 1 ? argv[1] : "matmul.tilec";
    int file = open(path, O_RDONLY);
    size_t bytes = file < 0 ? 0 : (size_t)lseek(file, 0, SEEK_END);
    void *data = bytes ? mmap(NULL, bytes, PROT_READ, MAP_PRIVATE, file, 0) : MAP_FAILED;
    if (data == MAP_FAILED) return perror(path), 1;

    struct matmul bundle;
    tilec_device *gpu = NULL;
    tilec_log *log = NULL;
    void *ones = NULL, *c = NULL;
    int failed = matmul_open(&bundle, data, bytes, &log) || tilec_device_open(NULL, &gpu, &log) ||
                 tilec_alloc(gpu, sizeof(uint16_t[M][K]), &ones, &log) ||
                 tilec_alloc(gpu, sizeof(float[M][N]), &c, &log) || multiply(&bundle, gpu, ones, c, &log);
    if (failed) fputs(tilec_log_text(log), stderr);

    tilec_free(gpu, ones);
    tilec_free(gpu, c);
    matmul_close(&bundle);
    tilec_device_close(gpu);
    tilec_log_free(log);
    return failed;
}
