// Stages one tenant's checkpoint: new data files, and then the index that names them.
#include "daemon/durable/snapshot.h"
#include "daemon/store/loans.h"
#include "protocol/array.h"

#include <unistd.h>

typedef struct {
    Archive *archive;
    Shelf *shelf;
    Snapshot snapshot;
    DataFiles present; // those that an unchanged item may lie in
    DataFiles written;
} Saver;

static DataFile *present_file(const Saver *saver, const Item *item) {
    if (item->place.key != key_hash(item_key(&saver->snapshot.items, item))) return NULL;
    return data_files_find(&saver->present, item->place.file);
}

// So the files hold at most 1.5 times what is wanted, if the disk has room to write them again.
static bool is_worth_keeping(const DataFile *file, bool has_room) {
    return 3 * file->used_bytes > (has_room ? 2 * file->bytes : 0);
}

static bool has_room_to_compact(const Saver *saver) {
    enum { INDEX_BYTES_PER_ITEM = 1024 };
    const Items *items = &saver->snapshot.items;
    size_t bytes = INDEX_BYTES_PER_ITEM * items->count;
    for (const Item *item = items->items; item < items->items + items->count; item++) {
        const DataFile *file = present_file(saver, item);
        if (!file || !is_worth_keeping(file, true)) bytes += tensor_bytes(&item->tensor);
    }
    return bytes < directory_free_bytes(saver->archive->directory);
}

// An upload that the log has in a file need not be written again.
static Status list_present(Saver *saver) {
    const DataFiles *const lists[] = {&saver->shelf->staged.files, &saver->shelf->attached};
    Status status = STATUS_OK;
    pthread_mutex_lock(&saver->archive->mutex);
    for (size_t k = 0; k < COUNT_OF(lists); k++)
        for (size_t i = 0; status == STATUS_OK && i < lists[k]->count; i++)
            status = data_files_add(
                &saver->present, (DataFile){lists[k]->items[i].number, lists[k]->items[i].bytes});
    pthread_mutex_unlock(&saver->archive->mutex);
    data_files_sort(&saver->present);
    return status;
}

static Status keep_unchanged(Saver *saver) {
    Snapshot *snapshot = &saver->snapshot;
    Item *const end = snapshot->items.items + snapshot->items.count;
    TRY(list_present(saver));
    for (const Item *item = snapshot->items.items; item < end; item++) {
        DataFile *file = present_file(saver, item);
        if (file) file->used_bytes += tensor_bytes(&item->tensor) + 1;
    }
    const bool has_room = has_room_to_compact(saver);
    for (Item *item = snapshot->items.items; item < end; item++) {
        const DataFile *file = present_file(saver, item);
        if (file && is_worth_keeping(file, has_room))
            snapshot_release(snapshot, item);
        else
            item->place.file = 0;
    }
    for (size_t i = 0; i < saver->present.count; i++)
        if (is_worth_keeping(&saver->present.items[i], has_room))
            TRY(data_files_add(&snapshot->checkpoint.files, saver->present.items[i]));
    return STATUS_OK;
}

// If this checkpoint fails, the place's file is never among the shelf's, and means nothing.
static void remember_place(void *snapshot, Item *item) {
    if (item->is_whole) item->loan->saved = item->place;
    snapshot_release(snapshot, item);
}

static Status write_files(Saver *saver) {
    Snapshot *snapshot = &saver->snapshot;
    Checkpoint *checkpoint = &snapshot->checkpoint;
    Backend *backend = saver->archive->device->backend;
    DataWriter writer = archive_writer(saver->archive, saver->shelf->tenant);
    writer.context = snapshot;
    writer.on_written = remember_place;
    TRY(keep_unchanged(saver));
    TRY(items_write(&writer, &snapshot->items, &saver->written));
    if (backend->has_failed(backend)) return fail(STATUS_DEVICE_FAILED, "the device has failed");
    for (size_t i = 0; i < saver->written.count; i++)
        TRY(data_files_add(&checkpoint->files, saver->written.items[i]));
    data_files_sort(&checkpoint->files);
    text_append_string(&snapshot->description, ",\"data\":");
    items_print(&snapshot->description, &snapshot->items);
    text_append_string(&snapshot->description, "}");
    TRY(text_status(&snapshot->description));
    return index_write(&writer, &saver->shelf->staged.index, &snapshot->description,
                       &checkpoint->index);
}

// In format 1, tenants shared files.
static bool is_used(const Archive *archive, uint64_t number) {
    for (const Shelf *shelf = archive->shelves; shelf; shelf = shelf->next)
        if (data_files_find(&shelf->staged.files, number) ||
            data_files_find(&shelf->attached, number))
            return true;
    return false;
}

// One that cannot be listed stays until the next start.
static void discard(Archive *archive, FileId file) {
    if (file.number != 0 && (file.kind != FILE_DATA || !is_used(archive, file.number)))
        (void)ARRAY_APPEND(archive->garbage, archive->garbage_count, file);
}

// The snapshot is left with the former checkpoint, to free.
static void stage(Saver *saver) {
    Archive *archive = saver->archive;
    Shelf *shelf = saver->shelf;
    const Checkpoint former = shelf->staged;
    pthread_mutex_lock(&archive->mutex);
    shelf->staged = saver->snapshot.checkpoint;
    saver->snapshot.checkpoint = former;
    size_t kept = 0;
    for (size_t i = 0; i < shelf->attached.count; i++) {
        const DataFile file = shelf->attached.items[i];
        if (file.logged_until > shelf->staged.position) shelf->attached.items[kept++] = file;
    }
    shelf->attached.count = kept;
    for (size_t i = 0; i < saver->present.count; i++)
        discard(archive, (FileId){FILE_DATA, saver->present.items[i].number});
    if (former.index.file != shelf->staged.index.file)
        discard(archive, (FileId){FILE_INDEX, former.index.file});
    archive->stagings++;
    pthread_mutex_unlock(&archive->mutex);
}

static void remove_written(const Saver *saver) {
    const int directory = saver->archive->directory;
    const uint64_t index = saver->snapshot.checkpoint.index.file;
    for (size_t i = 0; i < saver->written.count; i++)
        unlinkat(directory, data_file_name(saver->written.items[i].number).text, 0);
    if (index != saver->shelf->staged.index.file)
        unlinkat(directory, file_name((FileId){FILE_INDEX, index}).text, 0);
}

static Status save(Archive *archive, Shelf *shelf, Nanoseconds deadline) {
    Saver saver = {archive, shelf};
    Status status = snapshot_take(&saver.snapshot, archive, shelf, deadline);
    shelf->is_owed = status == STATUS_BUSY;
    if (status == STATUS_OK) status = write_files(&saver);
    // What was written in place after the log failed must not reach the disk.
    if (status == STATUS_OK) status = wal_check_usable(&archive->wal);
    if (status == STATUS_OK)
        stage(&saver);
    else
        remove_written(&saver);
    snapshot_free(&saver.snapshot);
    loans_note_checkpoint_end();
    free(saver.present.items);
    free(saver.written.items);
    return status;
}

static bool has_ttls(Tenant *tenant) {
    registry_lock(&tenant->tensors);
    const bool has_any = tenant->expiring != NULL;
    registry_unlock(&tenant->tensors);
    return has_any;
}

// If so, the tenant needs none of the log so far. The position is read first, since a record that
// has not been counted by then comes after it.
static bool skip_if_unchanged(Archive *archive, Shelf *shelf) {
    Checkpoint *staged = &shelf->staged;
    const uint64_t position = wal_last_start(&archive->wal);
    // Another process may write to an exported tensor at any moment.
    bool is_unchanged = shelf->records == staged->records && !staged->has_exports &&
                        shelf->tenant->last_commit <= staged->commits && !shelf->is_owed;
    pthread_mutex_lock(&archive->mutex);
    for (size_t i = 0; i < shelf->attached.count; i++)
        is_unchanged &= shelf->attached.items[i].logged_until == UINT64_MAX;
    if (is_unchanged && staged->position < position) {
        staged->position = position;
        archive->stagings++;
    }
    pthread_mutex_unlock(&archive->mutex);
    return is_unchanged;
}

Status shelf_save(Archive *archive, Shelf *shelf, Nanoseconds deadline, bool is_last) {
    if (deadline == NEVER)
        pthread_mutex_lock(&shelf->saving);
    else if (pthread_mutex_trylock(&shelf->saving) != 0)
        return fail(STATUS_BUSY, "the tenant is being saved");
    const bool is_needed =
        (is_last && has_ttls(shelf->tenant)) || !skip_if_unchanged(archive, shelf);
    const Status status = is_needed ? save(archive, shelf, deadline) : STATUS_OK;
    pthread_mutex_unlock(&shelf->saving);
    return status;
}
