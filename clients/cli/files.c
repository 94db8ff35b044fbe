#include "clients/cli/files.h"

#include "protocol/npy.h"
#include "protocol/safetensors.h"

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
    enum { BLOCK = 1 << 20 };
    const bool is_standard = strcmp(path, "-") == 0;
    FILE *file = is_standard ? stdin : fopen(path, "re");
    if (!file) return fail_system("read", path);
    while (!feof(file) && !ferror(file)) {
        char *room = text_reserve(text, BLOCK);
        if (!room) break;
        text_commit(text, fread(room, 1, BLOCK, file));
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

static Status find_entry(const Text *file, const Text *head, const SafetensorsHeader *header,
                         const char *key, TensordTensor *tensor) {
    if (file->size - head->size != header->data_bytes)
        return fail(STATUS_BAD_DATA, "its size is not what its header says");
    if (!key && header->count != 1)
        return fail(STATUS_BAD_DATA, "it has %zu tensors; choose one with FILE:KEY", header->count);
    for (const SafetensorsEntry *entry = header->entries; entry < header->entries + header->count;
         entry++) {
        if (key && strcmp(entry->name, key) != 0) continue;
        describe(tensor, entry->datatype, &entry->shape, file->data + head->size + entry->offset);
        return STATUS_OK;
    }
    return fail(STATUS_NOT_FOUND, "it has no tensor \"%s\"", key);
}

Status tensor_from_safetensors(Text *file, const char *key, TensordTensor *tensor) {
    Text head = {0};
    SafetensorsHeader header = {0};
    Status status = copy_head(file, SAFETENSORS_PREFIX_SIZE, safetensors_header_size, &head);
    if (status == STATUS_OK)
        status = safetensors_parse_header(head.data, head.size, (Meter){0}, &header);
    if (status == STATUS_OK) status = find_entry(file, &head, &header, key, tensor);
    safetensors_header_free(&header);
    text_free(&head);
    return status;
}
