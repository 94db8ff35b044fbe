#include "clients/cli/output_file.h"

#include "clients/cli/files.h"

#include <errno.h>
#include <limits.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>
#include <unistd.h>

static bool is_standard(const char *path) {
    return !path || strcmp(path, "-") == 0;
}

static const char *folder_of(const char *path, char room[PATH_MAX]) {
    const char *slash = strrchr(path, '/');
    if (!slash) return ".";
    snprintf(room, PATH_MAX, "%.*s", (int)(slash + 1 - path), path);
    return room;
}

Status check_writable(const char *path) {
    char room[PATH_MAX];
    const bool is_writable = is_standard(path) || access(path, W_OK) == 0 ||
                             (errno == ENOENT && access(folder_of(path, room), W_OK) == 0);
    return is_writable ? STATUS_OK : fail_system("write", path);
}

static bool write_pieces(FILE *file, const Piece *pieces, size_t count) {
    for (const Piece *piece = pieces; piece < pieces + count; piece++)
        if (piece->size > 0 && fwrite(piece->bytes, piece->size, 1, file) != 1) return false;
    return fflush(file) == 0;
}

static bool write_and_close(FILE *file, const Piece *pieces, size_t count) {
    if (!file) return false;
    const bool is_whole = write_pieces(file, pieces, count);
    return fclose(file) == 0 && is_whole;
}

// Devices, pipes and names for an open file, such as /dev/stdout, cannot be replaced.
static bool find_replaceable(const char *path, char target[PATH_MAX], mode_t *mode) {
    struct stat found;
    char room[PATH_MAX];
    if (lstat(path, &found) != 0) {
        const mode_t mask = umask(0);
        umask(mask);
        *mode = DEFFILEMODE & ~mask;
        return snprintf(target, PATH_MAX, "%s", path) < PATH_MAX;
    }
    if (S_ISLNK(found.st_mode) && (starts_with(path, "/dev/") || starts_with(path, "/proc/")))
        return false;
    if (!realpath(path, target) || stat(target, &found) != 0) return false;
    *mode = found.st_mode & ACCESSPERMS;
    return S_ISREG(found.st_mode) && access(folder_of(target, room), W_OK) == 0;
}

Status write_file(const char *path, const Piece *pieces, size_t count) {
    if (is_standard(path))
        return write_pieces(stdout, pieces, count) ? STATUS_OK : fail_system("write", "-");
    TRY(check_writable(path));
    char target[PATH_MAX];
    mode_t mode = 0;
    if (!find_replaceable(path, target, &mode))
        return write_and_close(fopen(path, "we"), pieces, count) ? STATUS_OK
                                                                 : fail_system("write", path);
    char room[PATH_MAX];
    char draft[PATH_MAX + 32];
    snprintf(draft, sizeof draft, "%s/.tensorctl-XXXXXX", folder_of(target, room));
    const int descriptor = mkstemp(draft);
    if (descriptor < 0) return fail_system("write", path);
    fchmod(descriptor, mode); // some file systems have no modes
    if (write_and_close(fdopen(descriptor, "w"), pieces, count) && rename(draft, target) == 0)
        return STATUS_OK;
    const Status status = fail_system("write", path);
    unlink(draft);
    return status;
}
