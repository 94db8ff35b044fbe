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
    ItemSource *source;
    XXH3_state_t *hash;
    int file;
    Text head;
    SafetensorsHeader header;
} Loader;

static int compare_keys(const void *a, const void *b) {
    return strcmp((*(Loaded *const *)a)->key, (*(Loaded *const *)b)->key);
}

Loaded *items_find_key(const LoadedItems *items, const char *key) {
    Loaded **found = (Loaded **)bsearch((const void *)&(const Loaded *){&(Loaded){key}},
                                        (const void *)items->by_key, items->count,
                                        sizeof *items->by_key, compare_keys);
    return found ? *found : NULL;
}

Loaded *items_find(const LoadedItems *items, const char *kind, const char *name) {
    char key[2 * MAX_NAME_BYTES];
    snprintf(key, sizeof key, "%s/%s", kind, name);
    return items_find_key(items, key);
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
    item->has_checksum = !json_is_null(checksum);
    TRY(datatype_parse(datatype, &item->contents.datatype));
    return shape_parse(shape, &item->contents.shape);
}

static Status read_pieces(const Loader *loader, Upload *upload, size_t offset) {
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

// From memory, or with NULL from that offset in the file.
static Status fill_buffer(const Loader *loader, Contents *contents, const char *bytes,
                          size_t offset) {
    Tenant *tenant = loader->source->tenant;
    const size_t size = shape_bytes(&contents->shape, contents->datatype);
    TRY(buffer_create(tenant, size, &contents->buffer));
    Upload upload;
    Status status = upload_open(&upload, tenant->device, contents->buffer->data, size);
    if (status == STATUS_OK && bytes) status = upload_write(&upload, bytes, size);
    if (status == STATUS_OK) status = read_pieces(loader, &upload, offset);
    upload_close(&upload);
    return status;
}

static Status hash_only(const Loader *loader, size_t offset, size_t size) {
    char block[64 << 10];
    for (size_t length = 0; size > 0; offset += length, size -= length) {
        length = min_size(size, sizeof block);
        TRY(file_read(loader->file, block, length, offset));
        XXH3_64bits_update(loader->hash, block, length);
    }
    return STATUS_OK;
}

static Status read_item(const Loader *loader, Loaded *item, const SafetensorsEntry *entry) {
    Contents *contents = &item->contents;
    const size_t offset = loader->head.size + entry->offset;
    if (entry->datatype != contents->datatype || !shape_equal(&entry->shape, &contents->shape))
        return fail_damaged("its type or shape is not the index's");
    XXH3_64bits_reset(loader->hash);
    TRY(loader->source->only_checks ? hash_only(loader, offset, entry->bytes)
                                    : fill_buffer(loader, contents, NULL, offset));
    if (item->has_checksum && XXH3_64bits_digest(loader->hash) != item->checksum)
        return fail_damaged("its checksum is wrong");
    if (contents->buffer)
        contents->buffer->saved = (Place){item->file, key_hash(item->key), item->checksum};
    return STATUS_OK;
}

static Status settle(const Loader *loader, Loaded *item, Status status) {
    item->is_read = true;
    item->is_lost = status != STATUS_OK;
    if (status == STATUS_OK) return STATUS_OK;
    buffer_release(item->contents.buffer);
    item->contents.buffer = NULL;
    status_about(status, "item", item->key);
    if (item->file != 0) status_about(status, "file", data_file_name(item->file).text);
    return damage_note(loader->source->damage, status);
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

static Status open_file(Loader *loader, uint64_t number) {
    const FileName name = data_file_name(number);
    TRY(file_open(loader->source->directory, name.text, &loader->file));
    posix_fadvise(loader->file, 0, 0, POSIX_FADV_SEQUENTIAL);
    return read_header(loader);
}

static void close_file(Loader *loader) {
    safetensors_header_free(&loader->header);
    loader->header = (SafetensorsHeader){0};
    if (loader->file >= 0) close(loader->file);
    loader->file = -1;
}

static Status read_entries(Loader *loader, uint64_t number) {
    const SafetensorsHeader *header = &loader->header;
    for (const SafetensorsEntry *entry = header->entries; entry < header->entries + header->count;
         entry++) {
        Loaded *item = items_find_key(loader->items, entry->name);
        if (item && item->file == number && !item->is_read)
            TRY(settle(loader, item, read_item(loader, item, entry)));
    }
    return data_files_add(loader->source->files,
                          (DataFile){number, header->data_bytes + header->count});
}

static Status read_file_of(Loader *loader, Loaded *item) {
    const Status opened = open_file(loader, item->file);
    const Status status =
        opened == STATUS_OK ? read_entries(loader, item->file) : settle(loader, item, opened);
    close_file(loader);
    TRY(status);
    return item->is_read ? STATUS_OK : settle(loader, item, fail_damaged("it is missing"));
}

// The record's checksum has covered them.
static Status read_from_record(const Loader *loader, Loaded *item) {
    ItemSource *source = loader->source;
    const size_t size = shape_bytes(&item->contents.shape, item->contents.datatype);
    if (!source->bytes || size > (size_t)(source->end - source->bytes))
        return fail_damaged("it is missing");
    source->bytes += size;
    return source->only_checks ? STATUS_OK
                               : fill_buffer(loader, &item->contents, source->bytes - size, 0);
}

static Status read_all(Loader *loader, const json_t *listed) {
    LoadedItems *items = loader->items;
    if (!loader->hash || !items->items || !items->by_key) return fail_out_of_host_memory();
    for (; items->count < json_array_size(listed); items->count++) {
        items->by_key[items->count] = &items->items[items->count];
        TRY(list_item(&items->items[items->count], json_array_get(listed, items->count)));
    }
    qsort((void *)items->by_key, items->count, sizeof *items->by_key, compare_keys);
    for (Loaded *item = items->items; item < items->items + items->count; item++)
        if (!item->is_read)
            TRY(item->file == 0 ? settle(loader, item, read_from_record(loader, item))
                                : read_file_of(loader, item));
    return STATUS_OK;
}

Status items_load(LoadedItems *items, ItemSource *source, const json_t *listed) {
    const size_t count = json_array_size(listed);
    *items = (LoadedItems){calloc(count + 1, sizeof *items->items),
                           (Loaded **)calloc(count + 1, sizeof *items->by_key)};
    Loader loader = {items, source, XXH3_createState(), -1};
    const Status status = read_all(&loader, listed);
    XXH3_freeState(loader.hash);
    text_free(&loader.head);
    return status;
}

void loaded_items_free(LoadedItems *items) {
    for (size_t i = 0; i < items->count; i++) buffer_release(items->items[i].contents.buffer);
    free(items->items);
    free((void *)items->by_key);
    *items = (LoadedItems){0};
}

// `found` goes from tenants to keys to listed items.
static Status discover_in(const SafetensorsHeader *header, uint64_t number, json_t *found) {
    const json_t *metadata = json_member(header->document.root, SAFETENSORS_METADATA);
    const char *named = json_string_value(json_object_get(metadata, OWNER_KEY));
    const char *tenant = named ? named : "default";
    if (!json_object_get(found, tenant) && json_object_set_new(found, tenant, json_object()) != 0)
        return fail_out_of_host_memory();
    for (const SafetensorsEntry *entry = header->entries; entry < header->entries + header->count;
         entry++) {
        if (!starts_with(entry->name, KIND_TENSOR "/")) continue;
        json_t *listed =
            json_pack("[sIssn]", entry->name, (json_int_t)number, datatype_name(entry->datatype),
                      shape_dims_text(&entry->shape).text);
        if (json_object_set_new(json_object_get(found, tenant), entry->name, listed) != 0)
            return fail_out_of_host_memory();
    }
    return STATUS_OK;
}

Status items_discover(int directory, json_t **found) {
    FileId *files = NULL;
    size_t count = 0;
    Loader loader = {.source = &(ItemSource){directory}, .file = -1};
    *found = json_object();
    Status status = *found ? directory_list(directory, &files, &count) : fail_out_of_host_memory();
    for (size_t i = 0; status == STATUS_OK && i < count && files[i].kind == FILE_DATA; i++) {
        if (open_file(&loader, files[i].number) == STATUS_OK)
            status = discover_in(&loader.header, files[i].number, *found);
        close_file(&loader);
    }
    free(files);
    text_free(&loader.head);
    return status;
}
