#include "daemon/durable/archive.h"

#include "protocol/array.h"

#include <unistd.h>
#include <xxhash.h>

static int compare_with_file(const void *key, const void *file) {
    const uint64_t number = *(const uint64_t *)key;
    const uint64_t other = ((const DataFile *)file)->number;
    return (number > other) - (number < other);
}

DataFile *data_files_find(const DataFiles *files, uint64_t number) {
    if (files->count == 0) return NULL;
    return bsearch(&number, files->items, files->count, sizeof *files->items, compare_with_file);
}

void data_files_sort(DataFiles *files) {
    _Static_assert(offsetof(DataFile, number) == 0, "a file is its own key");
    if (files->count > 1)
        qsort(files->items, files->count, sizeof *files->items, compare_with_file);
}

Status data_files_add(DataFiles *files, DataFile file) {
    DataFile *items = array_grow(files->items, files->count, sizeof *items);
    if (!items) return fail_out_of_host_memory();
    files->items = items;
    items[files->count++] = file;
    return STATUS_OK;
}

uint64_t key_hash(const char *key) {
    return XXH3_64bits(key, strlen(key));
}

static void remove_if_unused(void *context, uint64_t number) {
    const Archive *archive = context;
    if (!data_files_find(&archive->files, number))
        unlinkat(archive->directory, data_file_name(number).text, 0);
}

void archive_sweep(Archive *archive) {
    directory_visit_data(archive->directory, remove_if_unused, archive);
}
