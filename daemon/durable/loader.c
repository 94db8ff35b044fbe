#include "daemon/durable/loader.h"

#include "daemon/durable/manifest.h"
#include "daemon/store/transfer.h"
#include "protocol/name.h"
#include "protocol/safetensors.h"

#include <fcntl.h>
#include <stdio.h>
#include <unistd.h>
#include <xxhash.h>

enum { PIECE = 512 << 10 }; // it is hashed while the read has it in the cache

typedef struct {
    LoadedItems *items;
    Archive *archive;
    Tenant *tenant;
    XXH3_state_t *hash;
    int file;
    Text head;
    SafetensorsHeader header;
} Loader;

static int compare_keys(const void *a, const void *b) {
    return strcmp(((const Loaded *)a)->key, ((const Loaded *)b)->key);
}

static Loaded *find(const LoadedItems *items, const char *key) {
    return bsearch(&(Loaded){key}, items->items, items->count, sizeof *items->items, compare_keys);
}

Loaded *items_find(const LoadedItems *items, const char *kind, const char *name) {
    char key[2 * MAX_NAME_BYTES];
    snprintf(key, sizeof key, "%s/%s", kind, name);
    return find(items, key);
}

static Status list_item(Loaded *item, json_t *listed) {
    json_int_t file = 0;
    const char *datatype = NULL;
    const char *shape = NULL;
    json_t *checksum = NULL;
    if (json_unpack(listed, "[sIsso]", &item->key, &file, &datatype, &shape, &checksum) != 0)
        return fail_damaged("an item of \"data\" is malformed");
    item->file = (uint64_t)file;
    item->checksum = manifest_word(checksum);
    TRY(datatype_parse(datatype, &item->contents.datatype));
    return shape_parse(shape, &item->contents.shape);
}

static Status read_pieces(const Loader *loader, Upload *upload, size_t offset) {
    XXH3_64bits_reset(loader->hash);
    while (upload->received < upload->size) {
        size_t length = 0;
        char *room = upload_room(upload, &length);
        length = min_size(length, PIECE);
        TRY(file_read(loader->file, room, length, offset + upload->received));
        XXH3_64bits_update(loader->hash, room, length);
        TRY(upload_advance(upload, length));
    }
    return upload_finish(upload);
}

static Status read_item(const Loader *loader, Loaded *item, const SafetensorsEntry *entry) {
    Contents *contents = &item->contents;
    if (entry->datatype != contents->datatype || !shape_equal(&entry->shape, &contents->shape))
        return fail_damaged("its type or shape is not the manifest's");
    TRY(buffer_create(loader->tenant, entry->bytes, &contents->buffer));
    Upload upload;
    Status status =
        upload_open(&upload, &loader->archive->device, contents->buffer->data, entry->bytes);
    if (status == STATUS_OK)
        status = read_pieces(loader, &upload, loader->head.size + entry->offset);
    upload_close(&upload);
    TRY(status);
    if (XXH3_64bits_digest(loader->hash) != item->checksum)
        return fail_damaged("its checksum is wrong");
    contents->buffer->saved = (Place){item->file, key_hash(item->key), item->checksum};
    item->is_read = true;
    return STATUS_OK;
}

static Status read_header(Loader *loader) {
    char prefix[SAFETENSORS_PREFIX_SIZE];
    size_t size = 0;
    TRY(file_read(loader->file, prefix, sizeof prefix, 0));
    TRY(safetensors_header_size(prefix, &size));
    loader->head.size = 0;
    char *room = text_reserve(&loader->head, size);
    TRY(text_status(&loader->head));
    TRY(file_read(loader->file, room, size, 0));
    text_commit(&loader->head, size);
    return safetensors_parse_header(room, size, (Meter){0}, &loader->header);
}

static Status read_entries(Loader *loader, uint64_t number) {
    const SafetensorsHeader *header = &loader->header;
    posix_fadvise(loader->file, 0, 0, POSIX_FADV_SEQUENTIAL);
    TRY(read_header(loader));
    for (const SafetensorsEntry *entry = header->entries; entry < header->entries + header->count;
         entry++) {
        Loaded *item = find(loader->items, entry->name);
        if (item && item->file == number && !item->is_read)
            TRY(status_about(read_item(loader, item, entry), "item", entry->name));
    }
    return data_files_add(&loader->archive->files,
                          (DataFile){number, header->data_bytes + header->count});
}

static Status read_file_of(Loader *loader, const Loaded *item) {
    TRY(file_open(loader->archive->directory, data_file_name(item->file).text, &loader->file));
    const Status status = read_entries(loader, item->file);
    safetensors_header_free(&loader->header);
    close(loader->file);
    TRY(status);
    return item->is_read ? STATUS_OK
                         : status_about(fail_damaged("it is missing"), "item", item->key);
}

static Status read_all(Loader *loader, const json_t *listed) {
    LoadedItems *items = loader->items;
    if (!loader->hash || !items->items) return fail_out_of_host_memory();
    for (; items->count < json_array_size(listed); items->count++)
        TRY(list_item(&items->items[items->count], json_array_get(listed, items->count)));
    qsort(items->items, items->count, sizeof *items->items, compare_keys);
    for (const Loaded *item = items->items; item < items->items + items->count; item++)
        if (!item->is_read)
            TRY(status_about(read_file_of(loader, item), "file", data_file_name(item->file).text));
    return STATUS_OK;
}

Status items_load(LoadedItems *items, Archive *archive, Tenant *tenant, const json_t *listed) {
    *items = (LoadedItems){calloc(json_array_size(listed) + 1, sizeof *items->items)};
    Loader loader = {items, archive, tenant, XXH3_createState()};
    const Status status = read_all(&loader, listed);
    XXH3_freeState(loader.hash);
    text_free(&loader.head);
    return status;
}

void items_free(LoadedItems *items) {
    for (size_t i = 0; i < items->count; i++) buffer_release(items->items[i].contents.buffer);
    free(items->items);
}
