#include "clients/cli/files.h"

#include "protocol/npy.h"

#include <errno.h>
#include <stdio.h>
#include <string.h>
#include <strings.h>

Status fail_system(const char *action, const char *path) {
    char cause[128];
    return fail(STATUS_STORAGE_FAILED, "cannot %s \"%s\": %s", action, path,
                strerror_r(errno, cause, sizeof cause));
}

Status read_file(const char *path, Text *text) {
    enum { FIRST_BLOCK = 4096 };
    const bool is_standard = strcmp(path, "-") == 0;
    FILE *file = is_standard ? stdin : fopen(path, "re");
    if (!file) return fail_system("read", path);
    while (!feof(file) && !ferror(file)) {
        char *room = text_reserve(text, FIRST_BLOCK);
        if (!room) break;
        text_commit(text, fread(room, 1, text->capacity - text->size - 1, file));
    }
    const Status status = ferror(file) ? fail_system("read", path) : text_status(text);
    if (!is_standard) fclose(file);
    return status;
}

bool has_suffix(const char *path, const char *suffix) {
    return strlen(path) >= strlen(suffix) &&
           strcasecmp(path + strlen(path) - strlen(suffix), suffix) == 0;
}

bool is_npy(const Text *file) {
    return file->size >= NPY_MAGIC_SIZE && memcmp(file->data, NPY_MAGIC, NPY_MAGIC_SIZE) == 0;
}

Shape shape_of(const TensordTensor *tensor) {
    Shape shape = {tensor->rank};
    memcpy(shape.dims, tensor->shape, sizeof shape.dims);
    return shape;
}

static void describe(TensordTensor *tensor, Datatype datatype, const Shape *shape,
                     const char *data) {
    *tensor = (TensordTensor){tensor->name, (TensordDatatype)datatype, shape->rank, .data = data};
    memcpy(tensor->shape, shape->dims, sizeof tensor->shape);
}

static Status append_to_text(void *text, const void *bytes, size_t count) {
    text_append(text, bytes, count);
    return text_status(text);
}

// The parsers want a NUL after a header.
static Status copy_head(const Text *file, size_t prefix_size,
                        Status (*measure)(const char *, size_t *), Text *head) {
    size_t size = prefix_size;
    if (file->size >= size) TRY(measure(file->data, &size));
    if (file->size < size) return fail(STATUS_BAD_DATA, "it ends before a whole header");
    return append_to_text(head, file->data, size);
}

static Status read_npy(Text *file, Text *other, Datatype stated, TensordTensor *tensor) {
    NpyHeader npy;
    TRY(copy_head(file, NPY_PREFIX_SIZE, npy_header_size, other));
    TRY(npy_parse_header(other->data, stated, &npy));
    TRY(shape_check_bytes(&npy.shape, npy.datatype, file->size - other->size));
    describe(tensor, npy.datatype, &npy.shape, file->data + other->size);
    if (npy_is_plain(&npy)) return STATUS_OK;
    other->size = 0;
    TRY(npy_convert(&npy, tensor->data, (Sink){append_to_text, other}));
    const Text original = *file;
    *file = *other;
    *other = original;
    tensor->data = file->data;
    return STATUS_OK;
}

Status tensor_from_npy(Text *file, Datatype stated, TensordTensor *tensor) {
    Text other = {0};
    const Status status = read_npy(file, &other, stated, tensor);
    text_free(&other);
    return status;
}

static int compare_names(const void *a, const void *b) {
    return strcmp(((const SafetensorsEntry *)a)->name, ((const SafetensorsEntry *)b)->name);
}

Status safetensors_index_open(SafetensorsIndex *index, const Text *file) {
    *index = (SafetensorsIndex){0};
    SafetensorsHeader *header = &index->header;
    TRY(copy_head(file, SAFETENSORS_PREFIX_SIZE, safetensors_header_size, &index->head));
    TRY(safetensors_parse_header(index->head.data, index->head.size, (Meter){0}, header));
    if (file->size - index->head.size != header->data_bytes)
        return fail(STATUS_BAD_DATA, "its size is not what its header says");
    index->data = file->data + index->head.size;
    qsort(header->entries, header->count, sizeof *header->entries, compare_names);
    return STATUS_OK;
}

Status safetensors_index_find(const SafetensorsIndex *index, const char *key,
                              TensordTensor *tensor) {
    const SafetensorsHeader *header = &index->header;
    if (!key && header->count != 1)
        return fail(STATUS_BAD_DATA, "it has %zu tensors; choose one with FILE:KEY", header->count);
    const SafetensorsEntry *entry = header->entries;
    if (key)
        entry = bsearch(&(SafetensorsEntry){.name = key}, header->entries, header->count,
                        sizeof *entry, compare_names);
    if (!entry) return fail(STATUS_NOT_FOUND, "it has no tensor \"%s\"", key);
    describe(tensor, entry->datatype, &entry->shape, index->data + entry->offset);
    return STATUS_OK;
}

void safetensors_index_close(SafetensorsIndex *index) {
    safetensors_header_free(&index->header);
    text_free(&index->head);
}

Status tensor_from_safetensors(Text *file, const char *key, TensordTensor *tensor) {
    SafetensorsIndex index;
    Status status = safetensors_index_open(&index, file);
    if (status == STATUS_OK) status = safetensors_index_find(&index, key, tensor);
    safetensors_index_close(&index);
    return status;
}
