// The state directory's files. No name here comes from a client.
//
//     manifest.jsonl        where each tenant's checkpoint and the log begin; replaced by rename
//     manifest.spare        a copy, for --salvage
//     index-N               pages of JSON that say what one tenant has; only ever appended to
//     data-N.safetensors    tensors and optimizer state; never changed once written
//     log-START-SALT        the changes since; see wal.h
//     clean-stop            in format 1 only, which has no log: that nothing was lost
#pragma once

#include "protocol/text.h"

#include <stdint.h>

#define MANIFEST "manifest.jsonl"
#define SPARE_MANIFEST "manifest.spare"
#define CLEAN_STOP "clean-stop"

enum { STATE_FORMAT = 2 };

typedef struct {
    char text[48];
} FileName;

typedef enum { FILE_DATA, FILE_INDEX, FILE_LOG } FileKind;

typedef struct {
    FileKind kind;
    uint64_t number; // of a log's segment, its start
    uint64_t salt;
} FileId;

FileName file_name(FileId id);

static inline FileName data_file_name(uint64_t number) {
    return file_name((FileId){FILE_DATA, number});
}

// Each locks it for as long as the descriptor is open. The first creates it if need be.
Status directory_open(const char *path, int *directory);
Status directory_open_to_read(const char *path, int *directory);
// Whether the first would succeed. It creates nothing.
Status directory_probe(const char *path);
Status directory_sync(int directory);
size_t directory_free_bytes(int directory);
// A change leaves some of the disk free, since only a checkpoint gives space back, and it writes.
Status directory_check_room(int directory, size_t bytes);
// Those of its files that have an id, by kind and then by number. Free the array.
Status directory_list(int directory, FileId **files, size_t *count);

// STATUS_NOT_FOUND if it is not there.
Status file_open(int directory, const char *name, int *file);
Status file_open_to_write(int directory, const char *name, int *file);
Status file_read(int file, void *bytes, size_t count, size_t offset);
Status file_read_whole(int directory, const char *name, Text *text);
// An empty file gives NULL.
Status file_map(int directory, const char *name, const char **bytes, size_t *count);

// One that is not there is no error.
Status file_remove(int directory, const char *name);
Status file_create(int directory, const char *name, int *file);
Status file_write(int file, const void *bytes, size_t count, size_t offset);
Status file_truncate(int file, size_t size);
Status file_sync(int file);
// Syncs it, unless `written` is a failure, which is then the result. It closes it in either case.
Status file_finish(int file, Status written);
// Gives `name` these contents in one step. The caller syncs the directory afterwards.
Status file_replace(int directory, const char *name, const Text *text);

#define fail_damaged(what) fail(STATUS_BAD_DATA, "it is damaged: %s", what)
