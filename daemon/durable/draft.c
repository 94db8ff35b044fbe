#include "daemon/durable/draft.h"

#include "daemon/store/transfer.h"
#include "protocol/number_text.h"

#include <stdlib.h>

enum {
    MOST_BYTES_IN_RECORD = 512 << 10, // a file of its own costs two more syncs
    LEAST_FOLLOWED_BYTES = 8 << 20,
};

static Status list_items(Draft *draft, const Entry *entry) {
    const bool is_upload =
        entry->kind == ENTRY_PUT || entry->kind == ENTRY_PUT_ALL || entry->kind == ENTRY_LOAD_MODEL;
    for (size_t i = 0; i < entry->tensor_count; i++) {
        const NamedTensor *named = &entry->tensors[i];
        Buffer *buffer = named->contents.buffer;
        const Tensor tensor = {buffer ? buffer->data : (void *)named->bytes,
                               named->contents.datatype, named->contents.shape};
        char number[MAX_NUMBER_TEXT];
        *number_print_int64(number, (int64_t)i) = '\0';
        const char *kind = is_upload ? KIND_TENSOR : KIND_LOGGED;
        if (entry->kind == ENTRY_LOAD_MODEL && i + 1 == entry->tensor_count) kind = KIND_SKELETON;
        Item *item = NULL;
        TRY(items_add(&draft->items, kind, named->name ? named->name : number, tensor, &item));
        item->is_on_host = named->is_on_host;
        if (is_upload) item->loan = buffer;
    }
    return STATUS_OK;
}

static Status await_arrival(void *context, size_t wanted, size_t *ready) {
    Draft *draft = context;
    pthread_mutex_lock(&draft->mutex);
    draft->awaited = wanted;
    while (draft->arrived < wanted) pthread_cond_wait(&draft->advanced, &draft->mutex);
    draft->awaited = SIZE_MAX;
    pthread_mutex_unlock(&draft->mutex);
    *ready = min_size(draft->arrived, wanted);
    return draft->is_dropped ? fail(STATUS_UNAVAILABLE, "the upload was cut off") : STATUS_OK;
}

void draft_advance(Draft *draft, size_t arrived_bytes) {
    draft->arrived = arrived_bytes;
    if (arrived_bytes < draft->awaited) return;
    pthread_mutex_lock(&draft->mutex);
    pthread_cond_signal(&draft->advanced);
    pthread_mutex_unlock(&draft->mutex);
}

// The buffer is nobody else's yet, and becomes a tensor's only if the record is logged.
static void remember_place(void *context, Item *item) {
    (void)context;
    if (item->loan) item->loan->saved = item->place;
}

static Status write_files(Draft *draft, bool is_arriving) {
    Archive *archive = draft->archive;
    _Atomic uint64_t written = 0;
    DataWriter writer = archive_writer(archive, draft->shelf->tenant);
    writer.written_bytes = &written;
    writer.context = draft;
    writer.await = is_arriving ? await_arrival : NULL;
    writer.on_written = remember_place;
    TRY(wal_check_usable(&archive->wal));
    TRY(directory_check_room(archive->directory, draft->file_bytes));
    TRY(items_write(&writer, &draft->items, &draft->files));
    TRY(directory_sync(archive->directory));
    return archive_attach(archive, draft->shelf, &draft->files);
}

static void *follow(void *context) {
    Draft *draft = context;
    outcome_capture(&draft->outcome, write_files(draft, true));
    return NULL;
}

Status draft_begin(Archive *archive, Tenant *tenant, const Entry *entry, bool is_arriving,
                   Draft **begun) {
    size_t bytes = 0;
    for (size_t i = 0; i < entry->tensor_count; i++)
        bytes +=
            shape_bytes(&entry->tensors[i].contents.shape, entry->tensors[i].contents.datatype);
    if (entry->tensor_count == 0 || (is_arriving && bytes < LEAST_FOLLOWED_BYTES)) return STATUS_OK;
    Shelf *shelf = NULL;
    TRY(archive_shelf(archive, tenant, &shelf));
    Draft *draft = *begun = malloc(sizeof *draft);
    if (!draft) return fail_out_of_host_memory();
    *draft = (Draft){archive, shelf, .file_bytes = bytes > MOST_BYTES_IN_RECORD ? bytes : 0,
                     .mutex = PTHREAD_MUTEX_INITIALIZER, .advanced = PTHREAD_COND_INITIALIZER};
    TRY(list_items(draft, entry));
    // With no thread, it is all written at the end.
    draft->has_thread = is_arriving && pthread_create(&draft->thread, NULL, follow, draft) == 0;
    return STATUS_OK;
}

static Status gather_item(Draft *draft, const Item *item) {
    return download_to(sink_to_text(&draft->bytes),
                       item->is_on_host ? NULL : draft->archive->device, item->tensor.data,
                       tensor_bytes(&item->tensor));
}

static Status gather(Draft *draft) {
    for (size_t i = 0; i < draft->items.count; i++) TRY(gather_item(draft, &draft->items.items[i]));
    return text_status(&draft->bytes);
}

static void join(Draft *draft) {
    draft_advance(draft, SIZE_MAX);
    pthread_join(draft->thread, NULL);
}

Status draft_finish(Draft *draft) {
    if (!draft->is_finished && draft->has_thread)
        join(draft);
    else if (!draft->is_finished)
        outcome_capture(&draft->outcome,
                        draft->file_bytes > 0 ? write_files(draft, false) : gather(draft));
    draft->is_finished = true;
    return outcome_report(&draft->outcome);
}

void draft_drop(Draft *draft) {
    if (!draft) return;
    draft->is_dropped = true;
    if (draft->has_thread && !draft->is_finished) join(draft);
    archive_detach(draft->archive, draft->shelf, &draft->files, draft->logged_until);
    items_free(&draft->items);
    text_free(&draft->bytes);
    free(draft->files.items);
    free(draft);
}
