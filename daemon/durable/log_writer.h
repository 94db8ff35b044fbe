// The journal that transactions write to: it turns each into a record in the log.
#pragma once

#include "daemon/durable/archive.h"
#include "daemon/durable/provenance.h"
#include "daemon/store/journal.h"

#include <semaphore.h>

typedef struct {
    Journal journal;
    Archive *archive;
    Maker maker;

    // What the log has gained since the last checkpoint of all tenants began.
    _Atomic uint64_t backlog_bytes;
    _Atomic Nanoseconds backlog_time; // to replay it
    atomic_bool is_checkpoint_due;
    sem_t alarm; // posted when it falls due
    _Atomic uint64_t written_bytes;
} LogWriter;

void log_writer_init(LogWriter *writer, Archive *archive);
