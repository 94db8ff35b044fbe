// An open state directory, and the data files that its manifest uses.
#pragma once

#include "daemon/durable/checkpointer.h"
#include "daemon/durable/directory.h"
#include "daemon/store/resident.h"

// A key in a data file is KIND/NAME, where NAME is a tensor's and KIND a state's or one of these.
#define KIND_TENSOR "tensor"
#define KIND_SUM "gradient_sum"

typedef struct {
    uint64_t number;
    size_t bytes;      // of its tensors, and one more for each so that empty ones count
    size_t used_bytes; // of those that are still wanted
} DataFile;

typedef struct {
    DataFile *items; // in order of number
    size_t count;
} DataFiles;

typedef struct {
    int directory;
    Roster roster;
    Device
        device; // with one transfer lane, and nothing else: a checkpoint never waits for clients'
    DataFiles files;
    uint64_t next_file;
    uint64_t checksum; // the manifest's
    uint64_t written_bytes;
} Archive;

DataFile *data_files_find(const DataFiles *files, uint64_t number);
// Unless the number is above all the others, sort them before the next search.
Status data_files_add(DataFiles *files, DataFile file);
void data_files_sort(DataFiles *files);

uint64_t key_hash(const char *key);
// Removes the data files that the manifest does not use.
void archive_sweep(Archive *archive);

// What a checkpoint held, at the least.
typedef struct {
    Nanoseconds time;
    uint64_t changes;
    bool has_exports;
} Moment;

// save.c
Status archive_save(Archive *archive, Moment *moment);
// restore.c. It only reads.
Status archive_restore(Archive *archive, const Text *manifest);
