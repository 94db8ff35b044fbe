// Writes items to new data files.
#include "daemon/durable/data_files.h"
#include "daemon/store/transfer.h"
#include "protocol/safetensors.h"

#include <fcntl.h>
#include <xxhash.h>

enum {
    MAX_FILE_ITEMS = 16384, // which keeps a header within what readers accept
    PIECE = 512 << 10,      // it is hashed while the write has it in the cache
    WRITEBACK_BYTES = 8 << 20,
    FOLLOWED_BYTES = 4 << 20, // how much of an item that is still arriving is worth a wait
};

typedef struct {
    const DataWriter *writer;
    Items *items;
    XXH3_state_t *hash;
    size_t done; // of all items' bytes

    int file;
    size_t offset;
    size_t written_back;
    Text pending; // small items, gathered into one write
} Writing;

static Status write_now(Writing *writing, const char *bytes, size_t count) {
    TRY(file_write(writing->file, bytes, count, writing->offset));
    *writing->writer->written_bytes += count;
    writing->offset += count;
    if (writing->offset - writing->written_back < WRITEBACK_BYTES) return STATUS_OK;
    // The disk starts now, and not only at the sync.
    sync_file_range(writing->file, (off_t)writing->written_back,
                    (off_t)(writing->offset - writing->written_back), SYNC_FILE_RANGE_WRITE);
    writing->written_back = writing->offset;
    return STATUS_OK;
}

static Status write_pending(Writing *writing) {
    const size_t count = writing->pending.size;
    writing->pending.size = 0;
    TRY(text_status(&writing->pending));
    return write_now(writing, writing->pending.data, count);
}

static Status write_bytes(void *context, const void *piece, size_t count) {
    Writing *writing = context;
    const char *bytes = piece;
    for (size_t length = 0; count > 0; bytes += length, count -= length) {
        length = min_size(count, PIECE);
        if (writing->pending.size + length >= PIECE) TRY(write_pending(writing));
        if (length == PIECE)
            TRY(write_now(writing, bytes, length));
        else
            text_append(&writing->pending, bytes, length);
        XXH3_64bits_update(writing->hash, bytes, length);
    }
    return STATUS_OK;
}

static Status write_part(Writing *writing, const Item *item, size_t start, size_t size) {
    return download_to((Sink){write_bytes, writing},
                       item->is_on_host ? NULL : writing->writer->tenant->device,
                       (const char *)item->tensor.data + start, size);
}

static Status write_item(Writing *writing, Item *item, uint64_t number) {
    const DataWriter *writer = writing->writer;
    const size_t size = tensor_bytes(&item->tensor);
    XXH3_64bits_reset(writing->hash);
    for (size_t start = 0, length = 0; start < size; start += length, writing->done += length) {
        size_t ready = SIZE_MAX;
        if (writer->await)
            TRY(writer->await(writer->context,
                              writing->done + min_size(size - start, FOLLOWED_BYTES), &ready));
        length = min_size(size - start, ready - writing->done);
        TRY(write_part(writing, item, start, length));
    }
    item->place = (Place){number, key_hash(item_key(writing->items, item)),
                          XXH3_64bits_digest(writing->hash)};
    if (writer->on_written) writer->on_written(writer->context, item);
    return STATUS_OK;
}

static Status write_range(Writing *writing, size_t first, size_t end, uint64_t number) {
    for (Item *item = writing->items->items + first; item < writing->items->items + end; item++)
        if (item->place.file == 0) TRY(write_item(writing, item, number));
    return write_pending(writing);
}

// Writes those from `*next` on that have no place yet, as far as one file takes them.
static Status write_file(Writing *writing, size_t *next, DataFiles *files) {
    const DataWriter *writer = writing->writer;
    const char *const metadata[] = {OWNER_KEY, writer->tenant->name, NULL};
    const size_t first = *next;
    size_t count = 0;
    writing->pending.size = writing->offset = writing->written_back = 0;
    SafetensorsWriter header = safetensors_begin(&writing->pending, metadata);
    for (; *next < writing->items->count && count < MAX_FILE_ITEMS; ++*next) {
        const Item *item = &writing->items->items[*next];
        if (item->place.file != 0) continue;
        safetensors_add(&header, item_key(writing->items, item), item->tensor.datatype,
                        &item->tensor.shape);
        count++;
    }
    if (count == 0) return STATUS_OK;
    TRY(safetensors_end(&header));
    const uint64_t number = (*writer->next_file)++;
    TRY(data_files_add(files, (DataFile){number, header.data_bytes + count}));
    TRY(file_create(writer->directory, data_file_name(number).text, &writing->file));
    return file_finish(writing->file, write_range(writing, first, *next, number));
}

Status items_write(const DataWriter *writer, Items *items, DataFiles *files) {
    Writing writing = {writer, items, XXH3_createState()};
    Status status = writing.hash ? STATUS_OK : fail_out_of_host_memory();
    for (size_t next = 0; status == STATUS_OK && next < items->count;)
        status = write_file(&writing, &next, files);
    XXH3_freeState(writing.hash);
    text_free(&writing.pending);
    return status;
}
