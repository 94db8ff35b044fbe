// The body of a record in the log. It is five strings, each ending in a NUL, and then bytes.
//
//     tenant
//     maker        of a computation: the build and the kind of device. Others give other bits
//     libraries    of a computation: those that were loaded
//     JSON         "do" names the kind of entry, and the other members follow its fields.
//                  "data" lists the entry's tensors, as an index does. "images" lists the exported
//                  tensors that it uses, as they were before it. "key" is its idempotency key
//     source       a call's function as JSON, if no record since the tenant's checkpoint has it
//     bytes        of the data, and then of the images, that are in no file
#pragma once

#include "daemon/durable/draft.h"
#include "daemon/durable/wal_reader.h"
#include "daemon/store/transaction.h"

// In a record's header.
enum {
    RECORD_WARNS = 1,      // the tenant has changes that are not in the log
    RECORD_HAS_SEQUEL = 2, // its `repeat` was not over
};

#define IDLE_TIMES "idle" // a kind of record that is no entry

typedef struct {
    const char *tenant;
    const char *maker;
    const char *libraries;
    const char *json;
    const char *source;
    const char *bytes;
    const char *end;
} RecordParts;

const char *entry_kind_name(EntryKind kind);

// One that has nothing but a header, or a tenant's idle times.
Status record_write_empty(Text *record, const Tenant *tenant);
Status record_write_idle(Text *record, const Claims *tensors);

typedef struct {
    const char *maker;
    const char *libraries;
    const Draft *images; // may be NULL
    uint64_t source_id;
    bool has_source;
} RecordExtras;

Status record_write(Text *record, const Transaction *transaction, const RecordExtras *extras);
Status record_split(const WalRecord *record, RecordParts *parts);
