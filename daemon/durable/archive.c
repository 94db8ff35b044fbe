#include "daemon/durable/archive.h"

#include <stdlib.h>
#include <unistd.h>
#include <utlist.h>

void archive_init(Archive *archive, Device *device) {
    *archive = (Archive){.directory = -1,
                         .device = device,
                         .next_file = 1,
                         .publishing = PTHREAD_MUTEX_INITIALIZER,
                         .mutex = PTHREAD_MUTEX_INITIALIZER};
    wal_init(&archive->wal);
}

void archive_close(Archive *archive) {
    for (Shelf *shelf = archive->shelves, *next = NULL; shelf; shelf = next) {
        next = shelf->next;
        shelf->tenant->shelf = NULL;
        free(shelf->staged.index.pages);
        free(shelf->staged.files.items);
        free(shelf->attached.items);
        free(shelf);
    }
    free(archive->garbage);
    wal_close(&archive->wal);
    lane_pool_close(&archive->lane);
    if (archive->directory >= 0) close(archive->directory);
}

Status archive_shelf(Archive *archive, Tenant *tenant, Shelf **shelf) {
    *shelf = tenant->shelf;
    if (*shelf) return STATUS_OK;
    pthread_mutex_lock(&archive->mutex);
    Shelf *created = tenant->shelf ? NULL : malloc(sizeof *created);
    if (created) {
        *created = (Shelf){tenant, PTHREAD_MUTEX_INITIALIZER, {.position = archive->wal.end}};
        LL_PREPEND(archive->shelves, created);
        tenant->shelf = created;
    }
    pthread_mutex_unlock(&archive->mutex);
    *shelf = tenant->shelf;
    return *shelf ? STATUS_OK : fail_out_of_host_memory();
}

DataWriter archive_writer(Archive *archive, Tenant *tenant) {
    return (DataWriter){archive->directory, &archive->next_file, &archive->written_bytes, tenant};
}

Status archive_attach(Archive *archive, Shelf *shelf, const DataFiles *files) {
    Status status = STATUS_OK;
    pthread_mutex_lock(&archive->mutex);
    for (size_t i = 0; status == STATUS_OK && i < files->count; i++) {
        DataFile file = files->items[i];
        file.logged_until = UINT64_MAX;
        status = data_files_add(&shelf->attached, file);
    }
    data_files_sort(&shelf->attached);
    pthread_mutex_unlock(&archive->mutex);
    return status;
}

void archive_detach(Archive *archive, Shelf *shelf, const DataFiles *files, uint64_t logged_until) {
    if (files->count == 0) return;
    DataFiles *attached = &shelf->attached;
    pthread_mutex_lock(&archive->mutex);
    for (size_t i = 0; i < files->count; i++) {
        DataFile *file = data_files_find(attached, files->items[i].number);
        if (file) file->logged_until = logged_until;
        if (file && logged_until == 0)
            memmove(file, file + 1,
                    (size_t)(attached->items + --attached->count - file) * sizeof *file);
    }
    pthread_mutex_unlock(&archive->mutex);
    for (size_t i = 0; logged_until == 0 && i < files->count; i++)
        file_remove(archive->directory, data_file_name(files->items[i].number).text);
}

// Data files and indexes draw their numbers from one count.
static Status list_used(const Archive *archive, DataFiles *used) {
    for (const Shelf *shelf = archive->shelves; shelf; shelf = shelf->next) {
        TRY(data_files_add(used, (DataFile){shelf->staged.index.file}));
        for (size_t i = 0; i < shelf->staged.files.count; i++)
            TRY(data_files_add(used, shelf->staged.files.items[i]));
        for (size_t i = 0; i < shelf->attached.count; i++)
            TRY(data_files_add(used, shelf->attached.items[i]));
    }
    data_files_sort(used);
    return STATUS_OK;
}

Status archive_sweep(Archive *archive) {
    DataFiles used = {0};
    FileId *files = NULL;
    size_t count = 0;
    Status status = list_used(archive, &used);
    if (status == STATUS_OK) status = directory_list(archive->directory, &files, &count);
    for (size_t i = 0; status == STATUS_OK && i < count; i++) {
        const FileId file = files[i];
        if (file.kind != FILE_LOG && file.number >= archive->next_file)
            archive->next_file = file.number + 1;
        const bool is_used = file.kind == FILE_LOG ? file.number >= archive->wal.segments[0].number
                                                   : data_files_find(&used, file.number) != NULL;
        if (!is_used) status = file_remove(archive->directory, file_name(file).text);
    }
    free(files);
    free(used.items);
    return status;
}
