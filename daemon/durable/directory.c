#include "daemon/durable/directory.h"

#include <dirent.h>
#include <errno.h>
#include <fcntl.h>
#include <inttypes.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/file.h>
#include <sys/stat.h>
#include <unistd.h>

#define DATA_PREFIX "data-"
#define UNFINISHED "unfinished"

static Status fail_system(const char *action) {
    const int error = errno;
    char cause[128];
    Status status = error == ENOSPC || error == EDQUOT || error == EFBIG ? STATUS_DISK_FULL
                                                                         : STATUS_STORAGE_FAILED;
    if (error == ENOMEM) status = STATUS_OUT_OF_MEMORY;
    return fail(status, "cannot %s: %s", action, strerror_r(error, cause, sizeof cause));
}

FileName data_file_name(uint64_t number) {
    FileName name;
    snprintf(name.text, sizeof name.text, DATA_PREFIX "%06" PRIu64 ".safetensors", number);
    return name;
}

// A new directory's own entry has to reach the disk too.
static Status sync_parent(int directory) {
    const int parent = openat(directory, "..", O_RDONLY | O_DIRECTORY | O_CLOEXEC);
    return parent < 0 ? STATUS_OK : file_sync_and_close(parent);
}

Status directory_open(const char *path, int *directory) {
    const bool is_new = mkdir(path, 0700) == 0;
    if (!is_new && errno != EEXIST) return fail_system("create it");
    *directory = open(path, O_RDONLY | O_DIRECTORY | O_CLOEXEC);
    if (*directory < 0) return fail_system("open it");
    if (flock(*directory, LOCK_EX | LOCK_NB) != 0)
        return errno == EWOULDBLOCK ? fail(STATUS_CONFLICT, "another daemon has it open")
                                    : fail_system("lock it");
    if (access(path, W_OK) != 0) return fail_system("write to it");
    return is_new ? sync_parent(*directory) : STATUS_OK;
}

Status directory_sync(int directory) {
    return fsync(directory) == 0 ? STATUS_OK : fail_system("sync the directory");
}

Status directory_visit_data(int directory, void (*visit)(void *context, uint64_t number),
                            void *context) {
    struct dirent **entries = NULL;
    const int count = scandirat(directory, ".", &entries, NULL, NULL);
    if (count < 0) return fail_system("list the directory");
    for (int i = 0; i < count; i++) {
        const char *name = entries[i]->d_name;
        const uint64_t number = strtoull(name + strnlen(name, strlen(DATA_PREFIX)), NULL, 10);
        if (strcmp(name, data_file_name(number).text) == 0) visit(context, number);
        free(entries[i]);
    }
    free((void *)entries);
    return STATUS_OK;
}

Status file_open(int directory, const char *name, int *file) {
    *file = openat(directory, name, O_RDONLY | O_CLOEXEC);
    if (*file >= 0) return STATUS_OK;
    return errno == ENOENT ? fail(STATUS_NOT_FOUND, "it is missing") : fail_system("open it");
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

Status file_remove(int directory, const char *name) {
    return unlinkat(directory, name, 0) == 0 || errno == ENOENT ? STATUS_OK
                                                                : fail_system("remove a file");
}

Status file_create(int directory, const char *name, int *file) {
    *file = openat(directory, name, O_WRONLY | O_CREAT | O_TRUNC | O_CLOEXEC, 0600);
    return *file >= 0 ? STATUS_OK : fail_system("create a file");
}

Status file_write(int file, const void *bytes, size_t count) {
    for (size_t done = 0; done < count;) {
        const ssize_t length = write(file, (const char *)bytes + done, count - done);
        if (length < 0 && errno != EINTR) return fail_system("write");
        if (length > 0) done += (size_t)length;
    }
    return STATUS_OK;
}

Status file_sync_and_close(int file) {
    const Status status = fsync(file) == 0 ? STATUS_OK : fail_system("sync a file");
    close(file);
    return status;
}

static Status write_unfinished(int directory, const Text *text) {
    int file = -1;
    TRY(file_create(directory, UNFINISHED, &file));
    const Status status = file_write(file, text->data, text->size);
    if (status == STATUS_OK) return file_sync_and_close(file);
    close(file);
    return status;
}

Status file_replace(int directory, const char *name, const Text *text) {
    TRY(text_status(text));
    Status status = write_unfinished(directory, text);
    if (status == STATUS_OK && renameat(directory, UNFINISHED, directory, name) != 0)
        status = fail_system("rename a file");
    if (status != STATUS_OK) unlinkat(directory, UNFINISHED, 0);
    return status;
}
