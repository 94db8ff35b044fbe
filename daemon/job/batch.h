// Several calls of a model, run as one job of their leader's.
//
// Their rows are joined, and padded to one of a few sizes so that plans stay few. That padding
// repeats real rows, so it holds nothing that a kernel could refuse and they would not. Unequal
// lengths are padded with zeros, to one of a few sizes too.
#pragma once

#include "daemon/job/job.h"
#include "daemon/scheduler/batch_queue.h"

// A call whose data has all arrived.
typedef struct {
    BatchMember member;
    Job *job;
    const Feed **feeds; // in the order of the declarations
    size_t length;      // if it may be padded; otherwise 0
    size_t first_row;   // in its batch
} BatchedCall;

static inline BatchedCall *call_of(BatchMember *member) {
    return (BatchedCall *)member;
}

enum { LEAST_PADDED_LENGTH = 16 };

// Up to this, a call is taken to cost the same whatever its length.
static inline size_t length_that_is_short(const Tenant *tenant) {
    return tenant->device->backend->is_host ? LEAST_PADDED_LENGTH : 64;
}

// Zero is a closed one.
typedef struct {
    Job job;
    Context context;
    Invocation invocation;
    Inference request;
    size_t rows; // the members'
    size_t padded_rows;
    CacheEntry *proof;
    BatchedCall *misfit; // one for which the proof does not hold
} Batch;

// These two read the members, whom the leader holds. Close the batch whatever the result.
Status batch_open(Batch *batch, const BatchedCall *leader, size_t most_rows);
// Who most likely made it fail, or NULL.
BatchedCall *batch_suspect(const Batch *batch, const BatchedCall *leader);

Status batch_run(Batch *batch);
void batch_close(Batch *batch);
