/* Runs NVIDIA's assembler. */
#include "cli/job.h"

#include <errno.h>
#include <spawn.h>
#include <sys/mman.h>
#include <sys/wait.h>
#include <unistd.h>

/* A file in memory that a child process inherits, so that nothing is left to clean up. */
static int memory_file(const char *text) {
    int descriptor = memfd_create("tilec", 0);
    if (descriptor < 0 || dprintf(descriptor, "%s", text) < 0)
        fail("cannot make a temporary file: %s", strerror(errno));
    return descriptor;
}

File ptxas_assemble(const char *ptx) {
    char target[32] = "";
    const char *directive = strstr(ptx, "\n.target "), *home = getenv("CUDA_HOME");
    if (directive) sscanf(directive, " .target %31[a-z0-9_]", target);
    int input = memory_file(ptx), output = memory_file("");
    char *output_path = formatted("/dev/fd/%d", output);
    char *argv[] = {"ptxas", "-arch", target, formatted("/dev/fd/%d", input), "-o", output_path, NULL};
    pid_t child;
    int status;
    bool started =
        posix_spawnp(&child, "ptxas", NULL, NULL, argv, environ) == 0 ||
        posix_spawn(&child, formatted("%s/bin/ptxas", home ? home : "/usr/local/cuda"), NULL, NULL, argv, environ) == 0;
    if (started && (waitpid(child, &status, 0) < 0 || status != 0)) fail("ptxas could not assemble the kernel");
    File cubin = started ? file_read(output_path, SIZE_MAX) : (File){0};
    close(input);
    close(output);
    return cubin;
}
