// The state directory's files. No name here comes from a client.
//
//     manifest.jsonl        what there is, and where its bytes lie; replaced by rename
//     data-N.safetensors    tensors and optimizer state; never changed once written
//     clean-stop            there only while no daemon runs, if the last one lost nothing
#pragma once

#include "protocol/text.h"

#include <stdint.h>

#define MANIFEST "manifest.jsonl"
#define CLEAN_STOP "clean-stop"

enum { STATE_FORMAT = 1 };

typedef struct {
    char text[48];
} FileName;

FileName data_file_name(uint64_t number);

// Creates it if need be, and locks it for as long as the descriptor is open.
Status directory_open(const char *path, int *directory);
Status directory_sync(int directory);

// Calls `visit` with the number of each data file.
Status directory_visit_data(int directory, void (*visit)(void *context, uint64_t number),
                            void *context);

// STATUS_NOT_FOUND if it is not there.
Status file_open(int directory, const char *name, int *file);
Status file_read(int file, void *bytes, size_t count, size_t offset);
Status file_read_whole(int directory, const char *name, Text *text);

// One that is not there is no error.
Status file_remove(int directory, const char *name);
Status file_create(int directory, const char *name, int *file);
Status file_write(int file, const void *bytes, size_t count);
// Closes it whatever the result.
Status file_sync_and_close(int file);
// Gives `name` these contents in one step. The caller syncs the directory afterwards.
Status file_replace(int directory, const char *name, const Text *text);
