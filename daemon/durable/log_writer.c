#include "daemon/durable/log_writer.h"

#include "daemon/durable/call_text.h"
#include "daemon/durable/record.h"
#include "protocol/array.h"

// Half of what a start may take, since the log grows while a checkpoint is written.
#define LONGEST_BACKLOG (30 * SECOND)

enum {
    LEAST_BACKLOG_BYTES = 16 << 20,
    // In nanoseconds, with a margin: what a replay takes apart from computing.
    RECORD_TIME = 50000,
    RECORD_BYTE_TIME = 30,
    FILE_BYTE_TIME = 3,
};

struct Record {
    Archive *archive;
    Shelf *shelf;
    Draft *images;
    Text text; // empty until it is composed
    uint64_t source_id;
    bool is_reserved;
};

static LogWriter *writer_of(Journal *journal) {
    return (LogWriter *)journal;
}

static Status begin_draft(Journal *journal, Context *context, const Entry *entry,
                          bool is_arriving) {
    const Status status = draft_begin(writer_of(journal)->archive, context->tenant, entry,
                                      is_arriving, &context->draft);
    if (status != STATUS_OK) context_drop_draft(context);
    return status;
}

static Status save(Journal *journal, Tenant *tenant) {
    Archive *archive = writer_of(journal)->archive;
    Shelf *shelf = NULL;
    bool is_new = false;
    Status status = wal_check_usable(&archive->wal);
    if (status == STATUS_OK) status = archive_shelf(archive, tenant, &shelf);
    if (status == STATUS_OK) status = shelf_save(archive, shelf, NEVER, false);
    if (status == STATUS_OK) status = archive_publish(archive, &is_new);
    if (status != STATUS_OK)
        status_prefix_message("it depends on deferred changes, which cannot be saved: ");
    return status;
}

static void hasten(Journal *journal) {
    LogWriter *writer = writer_of(journal);
    if (!atomic_exchange(&writer->is_checkpoint_due, true)) sem_post(&writer->alarm);
}

// A checkpoint costs up to the tensors' size, so a log of half that is worth one.
static void add_backlog(LogWriter *writer, size_t record_bytes, size_t file_bytes,
                        Nanoseconds work) {
    const size_t most = max_size(LEAST_BACKLOG_BYTES, writer->archive->device->memory_used / 2);
    const size_t reading = record_bytes * RECORD_BYTE_TIME + file_bytes * FILE_BYTE_TIME;
    writer->written_bytes += record_bytes + file_bytes;
    writer->backlog_bytes += record_bytes + file_bytes;
    writer->backlog_time += work + RECORD_TIME + (Nanoseconds)reading;
    if (writer->backlog_bytes > most || writer->backlog_time > LONGEST_BACKLOG)
        hasten(&writer->journal);
}

// Then what is deleted should leave the disk soon.
static bool is_short_of_room(const LogWriter *writer) {
    const Archive *archive = writer->archive;
    return directory_check_room(archive->directory, LEAST_BACKLOG_BYTES) != STATUS_OK;
}

static bool deletes(EntryKind kind) {
    return kind == ENTRY_DELETE || kind == ENTRY_DELETE_OPTIMIZER || kind == ENTRY_DELETE_MODEL ||
           kind == ENTRY_AMEND_MODEL || kind == ENTRY_END_SESSION;
}

static Status add_if_exported(const Resident *tensor, NamedTensor **images, size_t *count) {
    const NamedTensor image = {tensor->slot.name, tensor->contents};
    return tensor->exported ? ARRAY_APPEND(*images, *count, image) : STATUS_OK;
}

// What another process has written there is in no record.
static Status take_images(Record *record, const Transaction *transaction) {
    Tenant *tenant = transaction->context->tenant;
    const Claims *claims = transaction->claims;
    const Slot *slot = transaction->slot;
    // A program's tensors are only held, unless it is published.
    const EntryKind kind = transaction->entry->kind;
    const bool only_holds =
        kind == ENTRY_PUT_PROGRAM && claims == &transaction->changes[0].model.model->program->held;
    if (!tenant->device->backend->sharing || deletes(kind) || only_holds) return STATUS_OK;
    NamedTensor *images = NULL;
    size_t count = 0;
    Status status = slot && slot->registry == &tenant->tensors
                        ? add_if_exported((const Resident *)slot, &images, &count)
                        : STATUS_OK;
    for (size_t i = 0; claims && status == STATUS_OK && i < claims->count; i++)
        status = add_if_exported(claims->items[i].resident, &images, &count);
    if (status == STATUS_OK)
        status =
            draft_begin(record->archive, tenant, &(Entry){.tensors = images, .tensor_count = count},
                        false, &record->images);
    free(images);
    return status == STATUS_OK && record->images ? draft_finish(record->images) : status;
}

static _Atomic uint64_t *known_source(Shelf *shelf, uint64_t id) {
    return &shelf->sources[id % KNOWN_SOURCES];
}

// Inside the gate, since a snapshot changes what a record has to say.
static Status compose(const LogWriter *writer, Record *record, const Transaction *transaction) {
    Backend *backend = record->archive->device->backend;
    const Invocation *call = transaction->entry->call;
    if (transaction->is_deferred) return record_write_empty(&record->text, record->shelf->tenant);
    const uint64_t id = record->source_id = call ? source_id(call) : 0;
    const Libraries libraries = libraries_of(backend, NULL);
    const RecordExtras extras = {writer->maker.text, libraries.text, record->images, id,
                                 id == OP_SOURCE ||
                                     (id != 0 && *known_source(record->shelf, id) != id)};
    return record_write(&record->text, transaction, &extras);
}

// Of deferred changes, the log says only that there are some, so that a start knows of the loss.
static bool needs_record(const Transaction *transaction) {
    const Shelf *shelf = transaction->context->tenant->shelf;
    return !transaction->is_deferred || !shelf->has_warned;
}

static Status open_record(Archive *archive, Transaction *transaction) {
    transaction->record = malloc(sizeof *transaction->record);
    if (!transaction->record) return fail_out_of_host_memory();
    *transaction->record = (Record){archive, transaction->context->tenant->shelf};
    return STATUS_OK;
}

static Status prepare(Journal *journal, Transaction *transaction) {
    LogWriter *writer = writer_of(journal);
    Context *context = transaction->context;
    Shelf *shelf = NULL;
    TRY(wal_check_usable(&writer->archive->wal));
    TRY(archive_shelf(writer->archive, context->tenant, &shelf));
    if (!needs_record(transaction)) return STATUS_OK;
    TRY(open_record(writer->archive, transaction));
    Record *record = transaction->record;
    if (!transaction->is_deferred) {
        // It has none yet if it was meant to be deferred.
        if (!context->draft) TRY(begin_draft(journal, context, transaction->entry, false));
        if (context->draft) TRY(draft_finish(context->draft));
        TRY(take_images(record, transaction));
    }
    if (!transaction->writes_in_place) return STATUS_OK;
    TRY(compose(writer, record, transaction));
    TRY(wal_reserve(&writer->archive->wal, &record->text));
    record->is_reserved = true;
    return STATUS_OK;
}

static void write_early(Record *record) {
    wal_write_early(&record->archive->wal, &record->text);
}

// Returns the bytes in files that no earlier record had.
static size_t note_logged(Draft *draft, uint64_t end) {
    if (!draft) return 0;
    const bool is_first = draft->logged_until == 0;
    draft->logged_until = end;
    return is_first ? draft->file_bytes : 0;
}

static Status append(Journal *journal, Transaction *transaction, uint64_t runs) {
    LogWriter *writer = writer_of(journal);
    Wal *wal = &writer->archive->wal;
    if (!needs_record(transaction)) return STATUS_OK;
    const Nanoseconds start = clock_now();
    if (!transaction->record) TRY(open_record(writer->archive, transaction));
    Record *record = transaction->record;
    if (!record->is_reserved) TRY(compose(writer, record, transaction));
    const uint32_t flags = (transaction->is_deferred ? RECORD_WARNS : 0U) |
                           (transaction->has_sequel ? RECORD_HAS_SEQUEL : 0U);
    const Appending how = {runs, flags, record->is_reserved, deletes(transaction->entry->kind)};
    uint64_t end = 0;
    record->is_reserved = false;
    record->shelf->records++;
    TRY(wal_append(wal, &record->text, how, &end));
    const size_t file_bytes =
        note_logged(transaction->context->draft, end) + note_logged(record->images, end);
    TRY(wal_sync(wal, end));
    if (transaction->is_deferred) record->shelf->has_warned = true;
    if (record->source_id > OP_SOURCE)
        *known_source(record->shelf, record->source_id) = record->source_id;
    if (how.frees_space && is_short_of_room(writer)) hasten(journal);
    journal->sync_time = (3 * journal->sync_time + clock_now() - start) / 4;
    add_backlog(writer, record->text.size, file_bytes,
                transaction->is_deferred ? 0 : start - transaction->start);
    return STATUS_OK;
}

static void release(Record *record) {
    if (record->is_reserved) wal_cancel(&record->archive->wal, &record->text);
    draft_drop(record->images);
    text_free(&record->text);
    free(record);
}

static Status note_idle(Journal *journal, const Claims *tensors) {
    LogWriter *writer = writer_of(journal);
    Shelf *shelf = NULL;
    TRY(archive_shelf(writer->archive, tensors->tenant, &shelf));
    Text record = {0};
    uint64_t end = 0;
    Status status = record_write_idle(&record, tensors);
    shelf->records++;
    if (status == STATUS_OK)
        status = wal_append(&writer->archive->wal, &record, (Appending){0}, &end);
    if (status == STATUS_OK) add_backlog(writer, record.size, 0, 0);
    text_free(&record);
    return status;
}

void log_writer_init(LogWriter *writer, Archive *archive) {
    *writer = (LogWriter){{begin_draft, draft_advance, draft_finish, draft_drop, save, hasten,
                           prepare, write_early, append, release, note_idle},
                          archive,
                          maker_of(archive->device->backend)};
    sem_init(&writer->alarm, 0, 0);
}
