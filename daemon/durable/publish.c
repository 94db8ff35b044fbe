// Writes the manifest that names the staged checkpoints, and removes what it does without.
#include "daemon/durable/archive.h"
#include "daemon/durable/manifest.h"

#include <inttypes.h>
#include <unistd.h>

typedef struct {
    Text manifest;
    uint64_t first_position; // that any tenant needs
    size_t garbage_count;
    uint64_t stagings;
    Shelf *shelves;
} Publication;

static void print_shelf(Text *text, const Shelf *shelf) {
    const Checkpoint *staged = &shelf->staged;
    text_separate(text);
    text_append_string(text, "{\"name\":");
    text_append_quoted(text, shelf->tenant->name);
    text_printf(text, ",\"log\":%" PRIu64 ",\"exports\":%s,", staged->position,
                staged->has_exports ? "true" : "false");
    index_print(text, &staged->index);
    text_append_string(text, "}");
}

static void describe(Archive *archive, Publication *publication) {
    Text *text = &publication->manifest;
    const uint64_t last_start = wal_last_start(&archive->wal);
    pthread_mutex_lock(&archive->mutex);
    *publication =
        (Publication){{0}, last_start, archive->garbage_count, archive->stagings, archive->shelves};
    manifest_begin(text);
    text_append_string(text, "{\"tenants\":[");
    for (Shelf *shelf = archive->shelves; shelf; shelf = shelf->next) {
        shelf->awaiting = shelf->staged;
        publication->first_position = min_size(publication->first_position, shelf->staged.position);
        if (shelf->staged.index.file != 0) print_shelf(text, shelf);
    }
    pthread_mutex_unlock(&archive->mutex);
    text_printf(text,
                "],\"log\":%" PRIu64 ",\"last_segment\":%" PRIu64 ",\"next_file\":%" PRIu64
                ",\"memory_limit\":%zu,\"epoch\":",
                publication->first_position, last_start, (uint64_t)archive->next_file,
                archive->device->memory_limit);
    manifest_print_word(text, archive->epoch);
    text_append_string(text, "}");
    manifest_end(text);
}

static Status write_manifest(Archive *archive, const Text *manifest) {
    // Were a position beyond the log's end, the records that came to lie before it would be
    // skipped.
    TRY(wal_sync(&archive->wal, archive->wal.end));
    TRY(directory_sync(archive->directory));
    TRY(file_replace(archive->directory, MANIFEST, manifest));
    archive->written_bytes += manifest->size;
    return directory_sync(archive->directory);
}

// Only a salvage reads it, and that checks it. So it is not synced, and may fail.
static void write_spare(const Archive *archive, const Text *manifest) {
    int file = -1;
    if (file_create(archive->directory, SPARE_MANIFEST, &file) != STATUS_OK) return;
    file_write(file, manifest->data, manifest->size, 0);
    close(file);
}

static void settle_deferrals(Shelf *shelf) {
    DeferredTotals *unsaved = &shelf->tenant->device->unsaved;
    unsaved->changes -= shelf->awaiting.deferred_changes - shelf->published.deferred_changes;
    unsaved->freed_bytes -= shelf->awaiting.freed_bytes - shelf->published.freed_bytes;
    shelf->tenant->deferrals.saved = shelf->awaiting.commits;
    shelf->published = shelf->awaiting;
}

static void remove_garbage(Archive *archive, size_t count) {
    for (size_t i = 0; i < count; i++) {
        pthread_mutex_lock(&archive->mutex);
        const FileId file = archive->garbage[i];
        pthread_mutex_unlock(&archive->mutex);
        file_remove(archive->directory, file_name(file).text);
    }
    if (count == 0) return;
    pthread_mutex_lock(&archive->mutex);
    archive->garbage_count -= count;
    memmove(archive->garbage, archive->garbage + count,
            archive->garbage_count * sizeof *archive->garbage);
    pthread_mutex_unlock(&archive->mutex);
}

static Status publish(Archive *archive) {
    Publication publication;
    describe(archive, &publication);
    const Status status = write_manifest(archive, &publication.manifest);
    if (status == STATUS_OK) {
        archive->published_stagings = publication.stagings;
        for (Shelf *shelf = publication.shelves; shelf; shelf = shelf->next)
            settle_deferrals(shelf);
        write_spare(archive, &publication.manifest);
        remove_garbage(archive, publication.garbage_count);
        wal_trim(&archive->wal, publication.first_position);
    }
    text_free(&publication.manifest);
    return status;
}

Status archive_publish(Archive *archive, bool *is_new) {
    pthread_mutex_lock(&archive->publishing);
    pthread_mutex_lock(&archive->mutex);
    *is_new = archive->stagings != archive->published_stagings;
    pthread_mutex_unlock(&archive->mutex);
    const Status status = *is_new ? publish(archive) : STATUS_OK;
    pthread_mutex_unlock(&archive->publishing);
    return status;
}
