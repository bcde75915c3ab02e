/* Reading whole files, and writing them so that a failure leaves nothing behind. */
#include "cli/support.h"

#include <errno.h>
#include <fcntl.h>
#include <libgen.h>
#include <limits.h>
#include <signal.h>
#include <sys/stat.h>
#include <unistd.h>

File file_read(const char *path, size_t max_bytes) {
    int descriptor = strcmp(path, "-") == 0 ? dup(STDIN_FILENO) : open(path, O_RDONLY);
    struct stat status;
    if (descriptor < 0 || fstat(descriptor, &status) != 0) fail("cannot read %s: %s", path, strerror(errno));
    size_t capacity = MIN((size_t)status.st_size, max_bytes) + 4096;
    File file = {path, allocate(capacity, 1)};
    for (ssize_t got; (got = read(descriptor, file.data + file.length, capacity - file.length)) != 0;) {
        if (got < 0) fail("cannot read %s: %s", path, strerror(errno));
        file.length += got;
        if (file.length > max_bytes) fail("%s is larger than the limit of %zu MiB", path, max_bytes >> 20);
        if (file.length < capacity) continue;
        char *larger = memcpy(allocate(capacity, 2), file.data, file.length); /* a pipe does not tell its size */
        release(file.data);
        file.data = larger;
        capacity *= 2;
    }
    close(descriptor);
    return file;
}

bool file_is(const char *path, const char *other) {
    struct stat a, b;
    return stat(path, &a) == 0 && stat(other, &b) == 0 && a.st_dev == b.st_dev && a.st_ino == b.st_ino;
}

typedef struct {
    const char *target; /* absolute, with links followed; NULL for a stream, which cannot be replaced by renaming */
    char *temporary;
    mode_t mode;
} Staged;

static Staged plan(const char *path) {
    struct stat status;
    char real[PATH_MAX];
    if (strcmp(path, "-") == 0) return (Staged){0};
    if (stat(path, &status) == 0) {
        if (S_ISDIR(status.st_mode)) fail("cannot write %s: it is a folder", path);
        if (!S_ISREG(status.st_mode)) return (Staged){0};
        if (access(path, W_OK) != 0 || !realpath(path, real)) fail("cannot write %s: %s", path, strerror(errno));
        return (Staged){formatted("%s", real), NULL, status.st_mode & 0777};
    }
    if (errno != ENOENT || !*path || ends_with(path, "/") || !realpath(dirname(formatted("%s", path)), real))
        fail("cannot write %s: %s", path, strerror(errno));
    mode_t mask = umask(0);
    umask(mask);
    return (Staged){formatted("%s/%s", real, basename(formatted("%s", path))), NULL, 0666 & ~mask};
}

static bool write_and_close(int descriptor, const File *file) {
    if (descriptor < 0) return false;
    for (size_t done = 0; done < file->length;) {
        ssize_t wrote = write(descriptor, file->data + done, file->length - done);
        if (wrote < 0) return false;
        done += wrote;
    }
    return close(descriptor) == 0;
}

static bool stage(Staged *staged, const File *file) {
    char *name = formatted("%s/.tilec-XXXXXX", dirname(formatted("%s", staged->target)));
    int descriptor = mkstemp(name);
    if (descriptor < 0) return false;
    staged->temporary = name;
    fchmod(descriptor, staged->mode); /* some file systems have no modes */
    return write_and_close(descriptor, file);
}

static bool write_stream(const File *file) {
    fflush(stdout);
    return write_and_close(strcmp(file->path, "-") == 0 ? dup(STDOUT_FILENO) : open(file->path, O_WRONLY), file);
}

static _Noreturn void abandon(const Staged *staged, int count, const char *path) {
    int cause = errno;
    for (int i = 0; i < count; i++)
        if (staged[i].temporary) unlink(staged[i].temporary);
    fail("cannot write %s: %s", path, strerror(cause));
}

void files_write(const File *files, int count) {
    Staged *staged = allocate(count, sizeof *staged);
    for (int i = 0; i < count; i++) {
        staged[i] = plan(files[i].path);
        for (int j = 0; j < i; j++)
            if (staged[i].target && staged[j].target && strcmp(staged[i].target, staged[j].target) == 0)
                fail_usage("two outputs would both be written to %s", files[i].path);
    }
    /* Streams go first: they can block, and so must stay open to Ctrl-C. */
    for (int i = 0; i < count; i++)
        if (!staged[i].target && !write_stream(&files[i])) abandon(staged, count, files[i].path);

    sigset_t all, before;
    sigfillset(&all);
    sigprocmask(SIG_BLOCK, &all, &before);
    for (int i = 0; i < count; i++)
        if (staged[i].target && !stage(&staged[i], &files[i])) abandon(staged, count, files[i].path);
    for (int i = 0; i < count; i++)
        if (staged[i].target && rename(staged[i].temporary, staged[i].target) != 0)
            abandon(staged, count, files[i].path);
    sigprocmask(SIG_SETMASK, &before, NULL);
}
