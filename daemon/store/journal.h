// What transactions ask of the state directory. daemon/durable/log_writer.c answers.
#pragma once

#include "daemon/store/entry.h"

typedef struct Context Context;
typedef struct Transaction Transaction;
// An entry's data, on its way to the log.
typedef struct Draft Draft;
// A transaction's record, between its preparation and its end.
typedef struct Record Record;

struct Journal {
    // The draft is the context's. One that `is_arriving` follows its tensors as they fill.
    Status (*begin_draft)(Journal *journal, Context *context, const Entry *entry, bool is_arriving);
    void (*advance_draft)(Draft *draft, size_t arrived_bytes);
    // Waits until its data is on disk, or ready to go into a record.
    Status (*finish_draft)(Draft *draft);
    void (*drop_draft)(Draft *draft);

    // Checkpoints the tenant. The caller may hold slots, and is outside the gate.
    Status (*save)(Journal *journal, Tenant *tenant);
    // Has that done soon, by another thread.
    void (*hasten)(Journal *journal);

    // For a transaction that writes in place, this makes sure of room on the disk.
    Status (*prepare)(Journal *journal, Transaction *transaction);
    // While the device works: gets on with what it can of the append.
    void (*write_early)(Record *record);
    // Inside the gate, to commit or to write in place. Returns once the record, for that many runs,
    // is on disk.
    Status (*append)(Journal *journal, Transaction *transaction, uint64_t runs);
    void (*release)(Record *record);

    // Logs each one's `logged_idle`, and waits for no sync. Any but 0 is logged inside the gate.
    Status (*note_idle)(Journal *journal, const Claims *tensors);

    _Atomic Nanoseconds sync_time; // what an append has cost lately
};
