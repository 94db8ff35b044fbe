#include "daemon/durable/directory.h"

#include "daemon/system/state_path.h"
#include "protocol/util.h"

#include <dirent.h>
#include <errno.h>
#include <fcntl.h>
#include <inttypes.h>
#include <limits.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/file.h>
#include <sys/mman.h>
#include <sys/stat.h>
#include <sys/statvfs.h>
#include <unistd.h>

static Status fail_system(const char *action) {
    const int error = errno;
    char cause[128];
    Status status = error == ENOSPC || error == EDQUOT || error == EFBIG ? STATUS_DISK_FULL
                                                                         : STATUS_STORAGE_FAILED;
    if (error == ENOMEM) status = STATUS_OUT_OF_MEMORY;
    return fail(status, "cannot %s: %s", action, strerror_r(error, cause, sizeof cause));
}

FileName file_name(FileId id) {
    FileName name;
    if (id.kind == FILE_DATA)
        snprintf(name.text, sizeof name.text, "data-%06" PRIu64 ".safetensors", id.number);
    else if (id.kind == FILE_INDEX)
        snprintf(name.text, sizeof name.text, "index-%06" PRIu64, id.number);
    else
        snprintf(name.text, sizeof name.text, "log-%020" PRIu64 "-%016" PRIx64, id.number, id.salt);
    return name;
}

static bool parse_name(const char *name, FileId *id) {
    const char *dash = strchr(name, '-');
    if (!dash) return false;
    char *rest = NULL;
    id->number = strtoull(dash + 1, &rest, 10);
    id->salt = *rest == '-' ? strtoull(rest + 1, NULL, 16) : 0;
    for (id->kind = FILE_DATA; id->kind <= FILE_LOG; id->kind++)
        if (strcmp(name, file_name(*id).text) == 0) return true;
    return false;
}

// A new directory's own entry has to reach the disk too.
static Status provide_one(const char *path) {
    if (access(path, F_OK) == 0) return STATUS_OK;
    if (mkdir(path, 0700) != 0) return errno == EEXIST ? STATUS_OK : fail_system("create it");
    char above[PATH_MAX];
    snprintf(above, sizeof above, "%s/..", path);
    const int parent = open(above, O_RDONLY | O_DIRECTORY | O_CLOEXEC);
    if (parent < 0) return STATUS_OK;
    const Status status = directory_sync(parent);
    close(parent);
    return status;
}

static Status create_with_parents(char *path) {
    for (char *slash = strchr(path + 1, '/'); slash; slash = strchr(slash + 1, '/')) {
        *slash = '\0';
        TRY(provide_one(path));
        *slash = '/';
    }
    return provide_one(path);
}

static Status open_and_lock(const char *path, int lock, int *directory) {
    *directory = open(path, O_RDONLY | O_DIRECTORY | O_CLOEXEC);
    if (*directory < 0) return fail_system("open it");
    if (flock(*directory, lock | LOCK_NB) == 0) return STATUS_OK;
    return errno == EWOULDBLOCK ? fail(STATUS_CONFLICT, "another daemon has it open")
                                : fail_system("lock it");
}

Status directory_open(const char *path, int *directory) {
    char *copy = strdup(path);
    const Status created = copy ? create_with_parents(copy) : fail_out_of_host_memory();
    free(copy);
    TRY(created);
    TRY(open_and_lock(path, LOCK_EX, directory));
    return access(path, W_OK) == 0 ? STATUS_OK : fail_system("write to it");
}

Status directory_open_to_read(const char *path, int *directory) {
    return open_and_lock(path, LOCK_SH, directory);
}

Status directory_probe(const char *path) {
    char copy[PATH_MAX];
    const char *nearest = nearest_existing(path, copy);
    if (access(nearest, W_OK | X_OK) != 0) return fail_system("write to it");
    if (strcmp(nearest, path) != 0) return STATUS_OK;
    int directory = -1;
    const Status status = directory_open_to_read(path, &directory);
    if (directory >= 0) close(directory);
    return status;
}

Status directory_sync(int directory) {
    return fsync(directory) == 0 ? STATUS_OK : fail_system("sync the directory");
}

// Of one that will not say, both are 0, and the writes themselves find out.
static struct statvfs file_system_of(int directory) {
    struct statvfs system;
    return fstatvfs(directory, &system) == 0 ? system : (struct statvfs){0};
}

size_t directory_free_bytes(int directory) {
    const struct statvfs system = file_system_of(directory);
    return system.f_blocks > 0 ? system.f_bavail * system.f_frsize : SIZE_MAX;
}

Status directory_check_room(int directory, size_t bytes) {
    enum { MOST_LEFT_FREE = 256 << 20, SHARE_LEFT_FREE = 8 };
    const struct statvfs system = file_system_of(directory);
    const size_t free_bytes = system.f_bavail * system.f_frsize;
    const size_t left =
        min_size(MOST_LEFT_FREE, system.f_blocks * system.f_frsize / SHARE_LEFT_FREE);
    if (system.f_blocks == 0 || free_bytes >= bytes + left) return STATUS_OK;
    return fail(STATUS_DISK_FULL,
                "the disk has %zu bytes free, and this needs %zu beside the %zu that are left for "
                "checkpoints",
                free_bytes, bytes, left);
}

static int compare_ids(const void *left, const void *right) {
    const FileId *a = left;
    const FileId *b = right;
    if (a->kind != b->kind) return (int)a->kind - (int)b->kind;
    return (a->number > b->number) - (a->number < b->number);
}

Status directory_list(int directory, FileId **files, size_t *count) {
    struct dirent **entries = NULL;
    const int entry_count = scandirat(directory, ".", &entries, NULL, NULL);
    if (entry_count < 0) return fail_system("list the directory");
    *files = calloc((size_t)entry_count + 1, sizeof **files);
    *count = 0;
    for (int i = 0; i < entry_count; i++) {
        if (*files) *count += parse_name(entries[i]->d_name, &(*files)[*count]);
        free(entries[i]);
    }
    free((void *)entries);
    if (!*files) return fail_out_of_host_memory();
    qsort(*files, *count, sizeof **files, compare_ids);
    return STATUS_OK;
}

static Status open_existing(int directory, const char *name, int mode, int *file) {
    *file = openat(directory, name, mode | O_CLOEXEC);
    if (*file >= 0) return STATUS_OK;
    return errno == ENOENT ? fail(STATUS_NOT_FOUND, "it is missing") : fail_system("open it");
}

Status file_open(int directory, const char *name, int *file) {
    return open_existing(directory, name, O_RDONLY, file);
}

Status file_open_to_write(int directory, const char *name, int *file) {
    return open_existing(directory, name, O_RDWR, file);
}

Status file_read(int file, void *bytes, size_t count, size_t offset) {
    for (size_t done = 0; done < count;) {
        const ssize_t length =
            pread(file, (char *)bytes + done, count - done, (off_t)(offset + done));
        if (length == 0) return fail(STATUS_BAD_DATA, "it is damaged: it ends too soon");
        if (length < 0 && errno != EINTR) return fail_system("read it");
        if (length > 0) done += (size_t)length;
    }
    return STATUS_OK;
}

static Status read_all(int file, Text *text) {
    struct stat facts;
    if (fstat(file, &facts) != 0) return fail_system("read it");
    char *room = text_reserve(text, (size_t)facts.st_size);
    TRY(text_status(text));
    TRY(file_read(file, room, (size_t)facts.st_size, 0));
    text_commit(text, (size_t)facts.st_size);
    return STATUS_OK;
}

Status file_read_whole(int directory, const char *name, Text *text) {
    int file = -1;
    TRY(file_open(directory, name, &file));
    const Status status = read_all(file, text);
    close(file);
    return status;
}

static Status map_all(int file, const char **bytes, size_t *count) {
    struct stat facts;
    if (fstat(file, &facts) != 0) return fail_system("read it");
    const size_t size = (size_t)facts.st_size;
    const char *mapped = size > 0 ? mmap(NULL, size, PROT_READ, MAP_SHARED, file, 0) : NULL;
    if (mapped == MAP_FAILED) return fail_system("map it");
    *bytes = mapped;
    *count = size;
    return STATUS_OK;
}

Status file_map(int directory, const char *name, const char **bytes, size_t *count) {
    int file = -1;
    TRY(file_open(directory, name, &file));
    const Status status = map_all(file, bytes, count);
    close(file);
    return status;
}

Status file_remove(int directory, const char *name) {
    return unlinkat(directory, name, 0) == 0 || errno == ENOENT ? STATUS_OK
                                                                : fail_system("remove a file");
}

Status file_create(int directory, const char *name, int *file) {
    *file = openat(directory, name, O_WRONLY | O_CREAT | O_TRUNC | O_CLOEXEC, 0600);
    return *file >= 0 ? STATUS_OK : fail_system("create a file");
}

Status file_write(int file, const void *bytes, size_t count, size_t offset) {
    for (size_t done = 0; done < count;) {
        const ssize_t length =
            pwrite(file, (const char *)bytes + done, count - done, (off_t)(offset + done));
        if (length < 0 && errno != EINTR) return fail_system("write");
        if (length > 0) done += (size_t)length;
    }
    return STATUS_OK;
}

Status file_truncate(int file, size_t size) {
    return ftruncate(file, (off_t)size) == 0 ? STATUS_OK : fail_system("shorten a file");
}

Status file_sync(int file) {
    return fdatasync(file) == 0 ? STATUS_OK : fail_system("sync a file");
}

Status file_finish(int file, Status written) {
    const Status status = written == STATUS_OK ? file_sync(file) : written;
    close(file);
    return status;
}

Status file_replace(int directory, const char *name, const Text *text) {
    TRY(text_status(text));
    // A segment of the log and the manifest may be written at the same time.
    const char *unfinished = strcmp(name, MANIFEST) == 0 ? "unfinished" : "unfinished-log";
    int file = -1;
    TRY(file_create(directory, unfinished, &file));
    Status status = file_finish(file, file_write(file, text->data, text->size, 0));
    if (status == STATUS_OK && renameat(directory, unfinished, directory, name) != 0)
        status = fail_system("rename a file");
    if (status != STATUS_OK) unlinkat(directory, unfinished, 0);
    return status;
}
