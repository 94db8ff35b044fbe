// The write-ahead log: one sequence of records for all tenants, cut into segment files.
//
// A *position* counts the bytes of all records before it, and never restarts. A segment is named by
// the position that it starts at, and by a random salt. It holds
//
//     512 bytes   two SyncMarks, which are written in turn, and zeros
//     records     each a RecordHeader and a body, which newlines pad to a multiple of 8
//     zeros       room for more: a write that has its room cannot meet a full disk. It may hold the
//                 body of a record that was written early, and then went elsewhere or nowhere
//
// Numbers are little-endian, and checks are XXH3. A header's check is seeded with the salt and the
// position, so neither a client's bytes nor an older record can pass for one.
//
// After each sync, a mark says how far it went. So the *tail* is known: it is what follows the
// higher mark of the last segment, and only there may records be torn or missing. The log ends
// before the first of those. Anything wrong before the tail is damage. A mark is not synced for its
// own sake, so after a power cut it can be one sync behind, but it is never ahead.
//
// Whoever needs a sync while none is running makes one, for all records so far. Those who come
// meanwhile share the next. Once one has failed, nothing more is written: the kernel may have
// dropped the pages, and a second try would then succeed without them.
#pragma once

#include "daemon/durable/directory.h"

#include <pthread.h>
#include <stdatomic.h>

enum { SEGMENT_HEADER_BYTES = 512, RECORD_ALIGNMENT = 8 };

typedef struct {
    uint64_t position;
    uint64_t check;
} SyncMark;

typedef struct {
    uint64_t check; // of the rest of the header
    uint64_t body_check;
    uint64_t runs;
    uint32_t size; // of the body
    uint32_t flags;
} RecordHeader;

uint64_t sync_mark_check(FileId segment, uint64_t position);
uint64_t record_header_check(const RecordHeader *header, FileId segment, uint64_t position);

static inline size_t segment_offset(FileId segment, uint64_t position) {
    return SEGMENT_HEADER_BYTES + position - segment.number;
}

typedef struct {
    int directory;
    pthread_mutex_t mutex;
    pthread_cond_t sync_ended[2]; // the one that is running, and the next, in turn
    FileId *segments;             // oldest first
    size_t segment_count;
    int file; // the last one

    _Atomic uint64_t end;
    uint64_t synced;
    uint64_t room_end;
    size_t reserved;   // of that room
    const Text *early; // the reserved record whose body lies after the end already
    bool is_syncing;
    uint64_t syncing_to;
    unsigned turn;
    unsigned next_mark; // for whoever is syncing
    atomic_bool has_failed;
    _Atomic uint64_t syncs;
} Wal;

// What a reader found.
typedef struct {
    const FileId *segments;
    size_t segment_count; // 0: there is no log yet
    uint64_t tail;
    uint64_t end;
    unsigned older_mark; // which of the two to write next: it may be torn
} WalExtent;

void wal_init(Wal *wal);
// Goes on after the last whole record. It makes the tail durable, and cuts off what follows that.
Status wal_open(Wal *wal, int directory, const WalExtent *extent);
void wal_close(Wal *wal);

Status wal_check_usable(const Wal *wal);

// A record is built in a Text: this leaves room for its header, and the body follows.
void record_begin(Text *record);
Status record_end(Text *record);

typedef struct {
    uint64_t runs;
    uint32_t flags;
    bool is_reserved;
    bool frees_space; // it may use the room that others have to leave
} Appending;

// Keeps room for the record until it is appended, or the reservation is cancelled.
Status wal_reserve(Wal *wal, const Text *record);
void wal_cancel(Wal *wal, const Text *record);
// Syncs a reserved record's body in case it is the next, unless the log is busy.
void wal_write_early(Wal *wal, const Text *record);
// Gives the position after it.
Status wal_append(Wal *wal, Text *record, Appending how, uint64_t *end);
Status wal_sync(Wal *wal, uint64_t end);

// Begins another segment, unless the last is empty. A failure leaves the last one in use.
Status wal_rotate(Wal *wal);
uint64_t wal_last_start(Wal *wal);
// Removes the segments that end by that position.
void wal_trim(Wal *wal, uint64_t position);
