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

char *ptxas_find(void) {
    const char *path = getenv("PATH"), *home = getenv("CUDA_HOME");
    for (char *folders = formatted("%s:%s/bin", path ? path : "", home ? home : "/usr/local/cuda"); folders;) {
        char *program = formatted("%s/ptxas", strsep(&folders, ":"));
        if (access(program, X_OK) == 0) return program;
    }
    return NULL;
}

File ptxas_assemble(const char *program, const char *ptx) {
    char target[32] = "";
    const char *directive = strstr(ptx, "\n.target ");
    if (directive) sscanf(directive, " .target %31[a-z0-9_]", target);
    int input = memory_file(ptx), output = memory_file("");
    char *output_path = formatted("/dev/fd/%d", output);
    char *argv[] = {"ptxas", "-arch", target, formatted("/dev/fd/%d", input), "-o", output_path, NULL};
    pid_t child;
    int status;
    int error = posix_spawn(&child, program, NULL, NULL, argv, environ);
    if (error) fail("cannot run %s: %s", program, strerror(error));
    if (waitpid(child, &status, 0) < 0 || status != 0) fail("%s could not assemble the kernel", program);
    File cubin = file_read(output_path, SIZE_MAX);
    close(input);
    close(output);
    return cubin;
}
