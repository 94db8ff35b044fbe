#include "daemon/durable/wal_reader.h"

#include "protocol/util.h"

#include <inttypes.h>
#include <stdlib.h>
#include <sys/mman.h>
#include <xxhash.h>

typedef struct {
    WalReader *reader;
    Damage *damage;
    WalVisitor *visit;
    void *context;
    uint64_t position;
    uint64_t gap_end;
} Walk;

Status wal_reader_open(WalReader *reader, int directory, uint64_t first) {
    *reader = (WalReader){.first = first};
    size_t file_count = 0;
    TRY(directory_list(directory, &reader->segments, &file_count));
    reader->mappings = calloc(file_count + 1, sizeof *reader->mappings);
    if (!reader->mappings) return fail_out_of_host_memory();
    for (size_t i = 0; i < file_count; i++) {
        const FileId file = reader->segments[i];
        if (file.kind != FILE_LOG) continue;
        if (file.number <= first) reader->count = 0;
        reader->segments[reader->count++] = file;
    }
    for (size_t i = 0; i < reader->count; i++) {
        const FileName name = file_name(reader->segments[i]);
        Mapping *mapping = &reader->mappings[i];
        TRY(status_about(file_map(directory, name.text, &mapping->bytes, &mapping->size), "file",
                         name.text));
    }
    return STATUS_OK;
}

void wal_reader_close(WalReader *reader) {
    for (size_t i = 0; i < reader->count; i++)
        if (reader->mappings[i].bytes)
            munmap((void *)reader->mappings[i].bytes, reader->mappings[i].size);
    free(reader->mappings);
    free(reader->segments);
    *reader = (WalReader){0};
}

static bool read_record(FileId segment, Mapping file, uint64_t position, WalRecord *record) {
    const size_t offset = segment_offset(segment, position);
    RecordHeader *header = &record->header;
    if (offset > file.size || file.size - offset < sizeof *header) return false;
    memcpy(header, file.bytes + offset, sizeof *header);
    record->position = position;
    record->end = position + sizeof *header + header->size;
    record->body = file.bytes + offset + sizeof *header;
    return header->size > 0 && header->size <= file.size - offset - sizeof *header &&
           header->check == record_header_check(header, segment, position) &&
           header->body_check == XXH3_64bits(record->body, header->size);
}

static Status find_tail(FileId segment, Mapping file, WalExtent *extent) {
    SyncMark marks[2] = {0};
    if (file.size >= SEGMENT_HEADER_BYTES) memcpy(marks, file.bytes, sizeof marks);
    bool is_found = false;
    extent->tail = segment.number;
    for (unsigned i = 0; i < COUNT_OF(marks); i++) {
        if (marks[i].check != sync_mark_check(segment, marks[i].position) ||
            marks[i].position < extent->tail)
            continue;
        is_found = true;
        extent->tail = marks[i].position;
        extent->older_mark = i ^ 1;
    }
    return is_found ? STATUS_OK : fail_damaged("its header is wrong");
}

static Status note_gap(Walk *walk, FileId segment, uint64_t end) {
    const Status status = fail(STATUS_BAD_DATA,
                               "it is damaged: the changes from %" PRIu64 " to %" PRIu64
                               " were synced, and cannot be read",
                               walk->position, end);
    walk->position = walk->gap_end = end;
    return damage_note(walk->damage, status_about(status, "file", file_name(segment).text));
}

// The next whole record, or else `limit`.
static uint64_t search(FileId segment, Mapping file, uint64_t position, uint64_t limit) {
    for (WalRecord record; position < limit && segment_offset(segment, position) < file.size;
         position += RECORD_ALIGNMENT)
        if (read_record(segment, file, position, &record)) return position;
    return limit;
}

// All before `certain` must be whole, and nothing from `limit` on belongs to it.
static Status read_segment(Walk *walk, size_t index, uint64_t certain, uint64_t limit) {
    const FileId segment = walk->reader->segments[index];
    const Mapping file = walk->reader->mappings[index];
    if (walk->position < segment.number) TRY(note_gap(walk, segment, segment.number));
    while (walk->position < limit) {
        WalRecord record = {.gap_end = walk->gap_end};
        if (read_record(segment, file, walk->position, &record)) {
            TRY(walk->visit(walk->context, &record));
            walk->position = record.end;
        } else if (walk->position < certain) {
            TRY(note_gap(walk, segment, search(segment, file, walk->position, certain)));
        } else {
            break;
        }
    }
    return STATUS_OK;
}

Status wal_read(WalReader *reader, Damage *damage, WalVisitor *visit, void *context) {
    WalExtent *extent = &reader->extent;
    *extent = (WalExtent){reader->segments, reader->count, reader->first, reader->first};
    if (reader->count == 0) return STATUS_OK;
    const size_t last = reader->count - 1;
    const FileId segment = reader->segments[last];
    TRY(damage_note(damage, status_about(find_tail(segment, reader->mappings[last], extent), "file",
                                         file_name(segment).text)));
    Walk walk = {reader, damage, visit, context, reader->first};
    for (size_t i = 0; i < last; i++) {
        const uint64_t next = reader->segments[i + 1].number;
        TRY(read_segment(&walk, i, next, next));
    }
    TRY(read_segment(&walk, last, extent->tail, UINT64_MAX));
    extent->end = walk.position;
    return STATUS_OK;
}
