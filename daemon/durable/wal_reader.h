// Reads the log, and changes nothing.
#pragma once

#include "daemon/durable/damage.h"
#include "daemon/durable/wal.h"

typedef struct {
    const char *bytes;
    size_t size;
} Mapping;

// Zero is a closed one.
typedef struct {
    FileId *segments;
    Mapping *mappings;
    size_t count;
    uint64_t first;   // the position to read from
    WalExtent extent; // once it has been read
} WalReader;

typedef struct {
    uint64_t position;
    uint64_t end;
    RecordHeader header;
    const char *body; // lasts as long as the reader
    uint64_t gap_end; // where the last stretch of lost records before it ends, or 0
} WalRecord;

// Opens the segments that hold `first` and all after it. Close the reader whatever the result.
Status wal_reader_open(WalReader *reader, int directory, uint64_t first);
void wal_reader_close(WalReader *reader);

typedef Status WalVisitor(void *context, const WalRecord *record);
// Visits each whole record in order.
Status wal_read(WalReader *reader, Damage *damage, WalVisitor *visit, void *context);
