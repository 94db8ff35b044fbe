#include "daemon/durable/wal.h"

#include "daemon/system/log.h"
#include "protocol/array.h"

#include <fcntl.h>
#include <sys/random.h>
#include <unistd.h>
#include <xxhash.h>

enum {
    // A sync is quicker when the file has not grown, so it grows seldom.
    ROOM_STEP = 128 << 10,
    RECORDS_AHEAD = 32,
    MOST_BYTES_AHEAD = 4 << 20,
    LEAST_EARLY_BYTES = 16 << 10, // fewer add little to a sync
    // Kept for deletions, so that a tenant can free a full disk.
    SPARE_ROOM = 16 << 10,
};

uint64_t sync_mark_check(FileId segment, uint64_t position) {
    return XXH3_64bits_withSeed(&position, sizeof position, segment.salt);
}

uint64_t record_header_check(const RecordHeader *header, FileId segment, uint64_t position) {
    return XXH3_64bits_withSeed(&header->body_check, sizeof *header - sizeof header->check,
                                segment.salt ^ position);
}

void record_begin(Text *record) {
    record->size = 0;
    text_append(record, &(RecordHeader){0}, sizeof(RecordHeader));
}

// Zeros lie under a record, so one that ended in zeros could be whole though its write had failed.
Status record_end(Text *record) {
    text_append(record, "\n\n\n\n\n\n\n\n", RECORD_ALIGNMENT - record->size % RECORD_ALIGNMENT);
    TRY(text_status(record));
    const size_t size = record->size - sizeof(RecordHeader);
    if (size > UINT32_MAX) return fail(STATUS_TOO_LARGE, "the change is too large for the log");
    const RecordHeader header = {.body_check = XXH3_64bits(record->data + sizeof header, size),
                                 .size = (uint32_t)size};
    memcpy(record->data, &header, sizeof header);
    return STATUS_OK;
}

static FileId last_segment(const Wal *wal) {
    return wal->segments[wal->segment_count - 1];
}

static Status write_at(const Wal *wal, const void *bytes, size_t count, uint64_t position) {
    return file_write(wal->file, bytes, count, segment_offset(last_segment(wal), position));
}

Status wal_check_usable(const Wal *wal) {
    if (!wal->has_failed) return STATUS_OK;
    return fail(STATUS_STORAGE_FAILED,
                "the disk has failed, so nothing can be changed until the daemon is restarted");
}

static Status give_up(Wal *wal) {
    if (!atomic_exchange(&wal->has_failed, true))
        log_line("refusing all changes until a restart, since the log has failed: %s",
                 status_message());
    status_prefix_message("the change may or may not stand, and no other is accepted until the "
                          "daemon is restarted: ");
    return STATUS_STORAGE_FAILED;
}

// Without the mark, damage would pass for a torn tail, and nothing worse. So it may fail.
static void mark_synced(Wal *wal, int file, FileId segment, uint64_t position) {
    const SyncMark mark = {position, sync_mark_check(segment, position)};
    const off_t offset = (off_t)(wal->next_mark * sizeof mark);
    if (pwrite(file, &mark, sizeof mark, offset) == sizeof mark) wal->next_mark ^= 1;
}

// It comes into being whole, with room for what is reserved and for deletions.
static Status create_segment(const Wal *wal, FileId *segment) {
    *segment = (FileId){FILE_LOG, wal->end};
    if (getentropy(&segment->salt, sizeof segment->salt) != 0)
        return fail(STATUS_INTERNAL, "the system gives no random numbers");
    const size_t size = SEGMENT_HEADER_BYTES + wal->reserved + SPARE_ROOM;
    Text text = {0};
    char *bytes = text_reserve(&text, size);
    TRY(text_status(&text));
    const SyncMark mark = {wal->end, sync_mark_check(*segment, wal->end)};
    memset(bytes, 0, size);
    memcpy(bytes, (SyncMark[]){mark, mark}, 2 * sizeof mark);
    text_commit(&text, size);
    const Status status = file_replace(wal->directory, file_name(*segment).text, &text);
    text_free(&text);
    return status;
}

static Status begin_segment(Wal *wal) {
    FileId *segments = array_grow(wal->segments, wal->segment_count, sizeof *segments);
    if (!segments) return fail_out_of_host_memory();
    wal->segments = segments;
    FileId *segment = &segments[wal->segment_count];
    TRY(create_segment(wal, segment));
    // A reader would now stop at its start, so the former segment can take no more.
    int file = -1;
    if (directory_sync(wal->directory) != STATUS_OK ||
        file_open_to_write(wal->directory, file_name(*segment).text, &file) != STATUS_OK)
        return give_up(wal);
    if (wal->file >= 0) close(wal->file);
    wal->file = file;
    wal->early = NULL;
    wal->segment_count++;
    wal->room_end = wal->end + wal->reserved + SPARE_ROOM;
    return STATUS_OK;
}

void wal_init(Wal *wal) {
    *wal = (Wal){-1,
                 PTHREAD_ADAPTIVE_MUTEX_INITIALIZER_NP,
                 {PTHREAD_COND_INITIALIZER, PTHREAD_COND_INITIALIZER},
                 .file = -1};
}

// For what frees space it takes no more than it needs, and may take the disk's last bytes.
static Status grow_to(Wal *wal, uint64_t wanted, bool frees_space) {
    static const char zeros[ROOM_STEP];
    TRY(wal_check_usable(wal));
    if (wal->room_end < wanted && !frees_space)
        TRY(directory_check_room(wal->directory, wanted - wal->room_end));
    while (wal->room_end < wanted) {
        size_t length = ROOM_STEP - segment_offset(last_segment(wal), wal->room_end) % ROOM_STEP;
        if (frees_space) length = min_size(length, wanted - wal->room_end);
        TRY(write_at(wal, zeros, length, wal->room_end));
        wal->room_end += length;
    }
    return STATUS_OK;
}

static uint64_t room_end_for(const Wal *wal, size_t bytes, bool frees_space) {
    return wal->end + wal->reserved + bytes + (frees_space ? 0 : SPARE_ROOM);
}

static Status make_room(Wal *wal, size_t bytes, bool frees_space) {
    return grow_to(wal, room_end_for(wal, bytes, frees_space), frees_space);
}

// Training logs one large record after another, and each would grow the file. The zeros go to the
// disk while the step runs. Nothing depends on them.
static void make_room_ahead(Wal *wal, size_t bytes) {
    const size_t start = segment_offset(last_segment(wal), wal->room_end);
    const size_t ahead = min_size(RECORDS_AHEAD * bytes, MOST_BYTES_AHEAD);
    if (ahead > ROOM_STEP && grow_to(wal, wal->room_end + ahead, false) == STATUS_OK)
        sync_file_range(wal->file, (off_t)start, 0, SYNC_FILE_RANGE_WRITE);
}

// After a sync has failed, the cache can hold pages that count as written and are not.
static Status rewrite_tail(const Wal *wal, uint64_t tail) {
    char block[64 << 10];
    for (size_t length = 0; tail < wal->end; tail += length) {
        length = min_size(sizeof block, wal->end - tail);
        TRY(file_read(wal->file, block, length, segment_offset(last_segment(wal), tail)));
        TRY(write_at(wal, block, length, tail));
    }
    return STATUS_OK;
}

Status wal_open(Wal *wal, int directory, const WalExtent *extent) {
    wal->directory = directory;
    wal->end = wal->synced = wal->room_end = extent->end;
    if (extent->segment_count == 0) return begin_segment(wal);
    wal->segments = array_copy(extent->segments, extent->segment_count, sizeof *wal->segments);
    if (!wal->segments) return fail_out_of_host_memory();
    wal->segment_count = extent->segment_count;
    const FileId segment = last_segment(wal);
    TRY(file_open_to_write(directory, file_name(segment).text, &wal->file));
    TRY(rewrite_tail(wal, extent->tail));
    TRY(file_truncate(wal->file, segment_offset(segment, wal->end)));
    TRY(file_sync(wal->file));
    wal->next_mark = extent->older_mark;
    mark_synced(wal, wal->file, segment, wal->end);
    // A full disk does not stop a start.
    (void)make_room(wal, SPARE_ROOM, true);
    return STATUS_OK;
}

void wal_close(Wal *wal) {
    if (wal->file >= 0) close(wal->file);
    free(wal->segments);
    wal_init(wal);
}

// Room that was made earlier is tried again: a limit on a file's size may have come since.
static Status reserve_locked(Wal *wal, size_t bytes) {
    const uint64_t room_end = wal->room_end;
    TRY(make_room(wal, bytes, false));
    if (wal->room_end > room_end) make_room_ahead(wal, bytes);
    TRY(write_at(wal, "", 1, wal->end + wal->reserved + bytes - 1));
    wal->reserved += bytes;
    return STATUS_OK;
}

Status wal_reserve(Wal *wal, const Text *record) {
    pthread_mutex_lock(&wal->mutex);
    const Status status = reserve_locked(wal, record->size);
    pthread_mutex_unlock(&wal->mutex);
    return status;
}

void wal_cancel(Wal *wal, const Text *record) {
    pthread_mutex_lock(&wal->mutex);
    wal->reserved -= record->size;
    if (wal->early == record) wal->early = NULL;
    pthread_mutex_unlock(&wal->mutex);
}

// After a failed write. The same request's body, written early, would make the record whole.
static void erase_header(const Wal *wal) {
    (void)write_at(wal, &(RecordHeader){0}, sizeof(RecordHeader), wal->end);
}

static Status append_locked(Wal *wal, Text *record, Appending how) {
    const size_t unwritten = wal->early == record ? sizeof(RecordHeader) : record->size;
    wal->early = NULL;
    if (how.is_reserved) wal->reserved -= record->size;
    TRY(make_room(wal, record->size, how.is_reserved || how.frees_space));
    RecordHeader header;
    memcpy(&header, record->data, sizeof header);
    header.runs = how.runs;
    header.flags = how.flags;
    header.check = record_header_check(&header, last_segment(wal), wal->end);
    memcpy(record->data, &header, sizeof header);
    const Status status = write_at(wal, record->data, unwritten, wal->end);
    if (status != STATUS_OK && how.is_reserved) return give_up(wal);
    if (status == STATUS_OK)
        wal->end += record->size;
    else
        erase_header(wal);
    return status;
}

Status wal_append(Wal *wal, Text *record, Appending how, uint64_t *end) {
    pthread_mutex_lock(&wal->mutex);
    const Status status = append_locked(wal, record, how);
    if (status == STATUS_OK) *end = wal->end;
    pthread_mutex_unlock(&wal->mutex);
    return status;
}

// It lets others append meanwhile, unless it is to be the segment's last.
static Status lead_sync(Wal *wal, bool keeps_mutex) {
    const uint64_t end = wal->syncing_to = wal->end;
    const FileId segment = last_segment(wal);
    const int file = wal->file;
    const bool goes_further = end > wal->synced; // a needless mark would lengthen the next sync
    wal->is_syncing = true;
    if (!keeps_mutex) pthread_mutex_unlock(&wal->mutex);
    const Status status = file_sync(file) == STATUS_OK ? STATUS_OK : give_up(wal);
    if (status == STATUS_OK && goes_further) mark_synced(wal, file, segment, end);
    wal->syncs += status == STATUS_OK;
    if (!keeps_mutex) pthread_mutex_lock(&wal->mutex);
    if (status == STATUS_OK) wal->synced = end;
    wal->is_syncing = false;
    // One of those who need the next sync makes it, and the others sleep on.
    pthread_cond_t *ended = &wal->sync_ended[wal->turn];
    wal->turn ^= 1;
    pthread_cond_signal(&wal->sync_ended[wal->turn]);
    pthread_cond_broadcast(ended);
    return status;
}

// A little at a time, or the sync would outlast the step that hides it.
static void make_room_for_next(Wal *wal, size_t bytes) {
    if (wal->room_end < room_end_for(wal, bytes, false)) (void)make_room(wal, 2 * bytes, false);
}

// Without its header it is no record. If it cannot be written here, it is written as usual.
void wal_write_early(Wal *wal, const Text *record) {
    const size_t skipped = sizeof(RecordHeader);
    if (record->size < LEAST_EARLY_BYTES || pthread_mutex_trylock(&wal->mutex) != 0) return;
    if (!wal->early && !wal->is_syncing && !wal->has_failed &&
        write_at(wal, record->data + skipped, record->size - skipped, wal->end + skipped) ==
            STATUS_OK) {
        wal->early = record;
        make_room_for_next(wal, record->size);
        (void)lead_sync(wal, false); // a failure is remembered
    }
    pthread_mutex_unlock(&wal->mutex);
}

static void await_sync(Wal *wal, uint64_t end) {
    pthread_cond_wait(&wal->sync_ended[wal->turn ^ (end > wal->syncing_to)], &wal->mutex);
}

Status wal_sync(Wal *wal, uint64_t end) {
    Status status = STATUS_OK;
    pthread_mutex_lock(&wal->mutex);
    while (wal->synced < end && wal->is_syncing) await_sync(wal, end);
    if (wal->synced < end && wal->has_failed) {
        // No sync will come to wake the others.
        pthread_cond_broadcast(&wal->sync_ended[wal->turn]);
        status = fail(STATUS_STORAGE_FAILED, "the disk has failed: the change may or may not "
                                             "stand, and no other is accepted until a restart");
    } else if (wal->synced < end) {
        status = lead_sync(wal, false);
    }
    pthread_mutex_unlock(&wal->mutex);
    return status;
}

static Status rotate_locked(Wal *wal) {
    while (wal->is_syncing) await_sync(wal, 0);
    TRY(wal_check_usable(wal));
    if (wal->end == last_segment(wal).number) return STATUS_OK;
    if (wal->synced < wal->end) TRY(lead_sync(wal, true));
    return begin_segment(wal);
}

Status wal_rotate(Wal *wal) {
    pthread_mutex_lock(&wal->mutex);
    const Status status = rotate_locked(wal);
    pthread_mutex_unlock(&wal->mutex);
    return status;
}

uint64_t wal_last_start(Wal *wal) {
    pthread_mutex_lock(&wal->mutex);
    const uint64_t start = last_segment(wal).number;
    pthread_mutex_unlock(&wal->mutex);
    return start;
}

static bool take_oldest(Wal *wal, uint64_t position, FileId *oldest) {
    pthread_mutex_lock(&wal->mutex);
    const bool is_over = wal->segment_count > 1 && wal->segments[1].number <= position;
    *oldest = wal->segments[0];
    if (is_over) memmove(wal->segments, wal->segments + 1, --wal->segment_count * sizeof *oldest);
    pthread_mutex_unlock(&wal->mutex);
    return is_over;
}

void wal_trim(Wal *wal, uint64_t position) {
    for (FileId oldest; take_oldest(wal, position, &oldest);)
        file_remove(wal->directory, file_name(oldest).text);
}
