// Writes a checkpoint: new data files, and then the manifest that names them.
#include "daemon/durable/manifest.h"
#include "daemon/durable/snapshot.h"
#include "daemon/store/loans.h"
#include "daemon/store/transaction.h"
#include "daemon/store/transfer.h"
#include "protocol/safetensors.h"

#include <fcntl.h>
#include <inttypes.h>
#include <unistd.h>
#include <xxhash.h>

enum {
    MAX_FILE_ITEMS = 16384, // which keeps a header within what readers accept
    PIECE = 512 << 10,      // it is hashed while the write has it in the cache
    WRITEBACK_BYTES = 16 << 20,
    WASTE_FACTOR = 8, // the most that a file may hold, over what is wanted of it
};

typedef struct {
    Archive *archive;
    Snapshot snapshot; // of the tenant that is being written
    Text manifest;
    DataFiles files; // those that the new manifest uses
    XXH3_state_t *hash;
    int file;
    Text pending; // small items, gathered into one write
    size_t unsynced_bytes;
} Saver;

static Item *item_at(const Saver *saver, size_t index) {
    return &saver->snapshot.items[index];
}

static DataFile *present_file(const Saver *saver, const Item *item) {
    if (item->place.key != key_hash(item_key(&saver->snapshot, item))) return NULL;
    return data_files_find(&saver->archive->files, item->place.file);
}

static bool is_worth_keeping(const DataFile *file) {
    return file->used_bytes > file->bytes / WASTE_FACTOR;
}

// An unchanged item stays where it is, unless nearly all of that file is no longer wanted. A file
// holds one tenant's items.
static void keep_unchanged(Saver *saver) {
    for (size_t i = 0; i < saver->snapshot.item_count; i++) {
        DataFile *file = present_file(saver, item_at(saver, i));
        if (file) file->used_bytes += tensor_bytes(&item_at(saver, i)->tensor) + 1;
    }
    for (size_t i = 0; i < saver->snapshot.item_count; i++) {
        Item *item = item_at(saver, i);
        const DataFile *file = present_file(saver, item);
        if (file && is_worth_keeping(file))
            snapshot_release(&saver->snapshot, item);
        else
            item->place.file = 0;
    }
}

static Status write_now(Saver *saver, const char *bytes, size_t count) {
    TRY(file_write(saver->file, bytes, count));
    saver->archive->written_bytes += count;
    saver->unsynced_bytes += count;
    if (saver->unsynced_bytes < WRITEBACK_BYTES) return STATUS_OK;
    // The disk starts now, and not only at the fsync.
    sync_file_range(saver->file, 0, 0, SYNC_FILE_RANGE_WRITE);
    saver->unsynced_bytes = 0;
    return STATUS_OK;
}

static Status write_pending(Saver *saver) {
    const size_t count = saver->pending.size;
    saver->pending.size = 0;
    TRY(text_status(&saver->pending));
    return write_now(saver, saver->pending.data, count);
}

static Status write_bytes(Saver *saver, const char *bytes, size_t count) {
    for (size_t length = 0; count > 0; bytes += length, count -= length) {
        length = min_size(count, PIECE);
        if (saver->pending.size + length >= PIECE) TRY(write_pending(saver));
        if (length == PIECE)
            TRY(write_now(saver, bytes, length));
        else
            text_append(&saver->pending, bytes, length);
        XXH3_64bits_update(saver->hash, bytes, length);
    }
    return STATUS_OK;
}

static Status write_item(Saver *saver, Item *item, uint64_t number) {
    Download download;
    XXH3_64bits_reset(saver->hash);
    Status status = download_open(&download, item->is_on_host ? NULL : &saver->archive->device,
                                  item->tensor.data, tensor_bytes(&item->tensor));
    const char *bytes = NULL;
    for (size_t count = 1; status == STATUS_OK && count > 0;) {
        status = download_next(&download, &bytes, &count);
        if (status == STATUS_OK) status = write_bytes(saver, bytes, count);
    }
    download_close(&download);
    TRY(status);
    item->place = (Place){number, key_hash(item_key(&saver->snapshot, item)),
                          XXH3_64bits_digest(saver->hash)};
    // If this checkpoint fails, the number is never among the archive's files, and means nothing.
    if (item->is_whole) item->loan->saved = item->place;
    snapshot_release(&saver->snapshot, item);
    return STATUS_OK;
}

static Status write_items(Saver *saver, size_t first, size_t end, uint64_t number) {
    for (size_t i = first; i < end; i++)
        if (item_at(saver, i)->place.file == 0) TRY(write_item(saver, item_at(saver, i), number));
    return write_pending(saver);
}

// Writes those from `*next` on that have no place yet, as far as one file takes them.
static Status write_file(Saver *saver, size_t *next, size_t end) {
    static const char *const metadata[] = {"tensord_state_format", "1", NULL};
    const size_t first = *next;
    size_t count = 0;
    saver->pending.size = 0;
    SafetensorsWriter header = safetensors_begin(&saver->pending, metadata);
    for (; *next < end && count < MAX_FILE_ITEMS; ++*next) {
        const Item *item = item_at(saver, *next);
        if (item->place.file != 0) continue;
        safetensors_add(&header, item_key(&saver->snapshot, item), item->tensor.datatype,
                        &item->tensor.shape);
        count++;
    }
    if (count == 0) return STATUS_OK;
    TRY(safetensors_end(&header));
    const uint64_t number = saver->archive->next_file++;
    TRY(data_files_add(&saver->files, (DataFile){number, header.data_bytes + count}));
    TRY(file_create(saver->archive->directory, data_file_name(number).text, &saver->file));
    const Status status = write_items(saver, first, *next, number);
    if (status == STATUS_OK) return file_sync_and_close(saver->file);
    close(saver->file);
    return status;
}

static void print_item(Text *text, const Snapshot *snapshot, const Item *item) {
    text_append_string(text, "[");
    text_append_quoted(text, item_key(snapshot, item));
    text_printf(text, ",%" PRIu64 ",\"%s\",\"%s\",", item->place.file,
                datatype_name(item->tensor.datatype), shape_dims_text(&item->tensor.shape).text);
    manifest_print_word(text, item->place.checksum);
    text_append_string(text, "]");
}

static Status write_tenant(Saver *saver, Tenant *tenant) {
    const Snapshot *snapshot = &saver->snapshot;
    Text *text = &saver->manifest;
    TRY(snapshot_take(&saver->snapshot, saver->archive, tenant));
    keep_unchanged(saver);
    for (size_t next = 0; next < snapshot->item_count;)
        TRY(write_file(saver, &next, snapshot->item_count));
    text_append(text, snapshot->description.data, snapshot->description.size);
    text_append_string(text, ",\"data\":[");
    for (size_t i = 0; i < snapshot->item_count; i++) {
        if (i > 0) text_append_string(text, ",");
        print_item(text, snapshot, item_at(saver, i));
    }
    text_append_string(text, "]}");
    return STATUS_OK;
}

// No transaction spans two tenants, so each may be seen at a moment of its own.
static Status write_tenants(Saver *saver, Moment *moment) {
    const Roster *roster = &saver->archive->roster;
    const char *opening = "{";
    for (Tenant *tenant = NULL; (tenant = roster->next(roster->context, tenant)); opening = ",{") {
        text_append_string(&saver->manifest, opening);
        const Status status = write_tenant(saver, tenant);
        moment->has_exports |= saver->snapshot.has_exports;
        snapshot_free(&saver->snapshot);
        TRY(status);
    }
    return STATUS_OK;
}

static Status write_all(Saver *saver, Moment *moment, uint64_t *checksum) {
    Archive *archive = saver->archive;
    Backend *backend = archive->device.backend;
    const DataFiles *present = &archive->files;
    Text *manifest = &saver->manifest;
    if (!saver->hash) return fail_out_of_host_memory();
    for (size_t i = 0; i < present->count; i++) present->items[i].used_bytes = 0;
    manifest_begin(manifest);
    text_append_string(manifest, "{\"tenants\":[");
    TRY(write_tenants(saver, moment));
    text_printf(manifest, "],\"next_file\":%" PRIu64 "}", archive->next_file);
    *checksum = manifest_end(manifest);
    for (size_t i = 0; i < present->count; i++)
        if (is_worth_keeping(&present->items[i]))
            TRY(data_files_add(&saver->files, present->items[i]));
    data_files_sort(&saver->files);
    TRY(directory_sync(archive->directory));
    if (backend->has_failed(backend)) return fail(STATUS_DEVICE_FAILED, "the device has failed");
    archive->written_bytes += manifest->size;
    return file_replace(archive->directory, MANIFEST, manifest);
}

// Until the directory is synced, a crash may leave either manifest, so the files of both stay.
static Status publish(Saver *saver, uint64_t checksum) {
    Archive *archive = saver->archive;
    TRY(directory_sync(archive->directory));
    const DataFiles former = archive->files;
    archive->files = saver->files;
    saver->files = former;
    archive->checksum = checksum;
    archive_sweep(archive);
    return STATUS_OK;
}

Status archive_save(Archive *archive, Moment *moment) {
    Saver saver = {archive, .hash = XXH3_createState()};
    const uint64_t first_new = archive->next_file;
    uint64_t checksum = 0;
    *moment = (Moment){clock_now(), transactions_committed()};
    Status status = write_all(&saver, moment, &checksum);
    loans_note_checkpoint_end();
    for (uint64_t number = first_new; status != STATUS_OK && number < archive->next_file; number++)
        unlinkat(archive->directory, data_file_name(number).text, 0);
    if (status == STATUS_OK) status = publish(&saver, checksum);
    XXH3_freeState(saver.hash);
    text_free(&saver.pending);
    text_free(&saver.manifest);
    free(saver.files.items);
    return status;
}
