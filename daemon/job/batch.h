// Several calls of a stored program, run as one job of their leader's.
//
// Their rows are joined, and padded to one of a few sizes so that plans stay few. The padding
// repeats real rows, so it holds nothing that a kernel could refuse and they would not.
#pragma once

#include "daemon/job/job.h"
#include "daemon/scheduler/batch_queue.h"

// A call whose data has all arrived.
typedef struct {
    BatchMember member;
    Job *job;
    const Feed **feeds; // in the order of the declarations
    size_t first_row;   // in its batch
} BatchedCall;

static inline BatchedCall *call_of(BatchMember *member) {
    return (BatchedCall *)member;
}

// Zero is a closed one.
typedef struct {
    Job job;
    Context context;
    Invocation invocation;
    Inference request;
    size_t rows; // the members'
    size_t padded_rows;
} Batch;

// These three read the members, whom the leader holds. Close the batch whatever the result.
Status batch_open(Batch *batch, const BatchedCall *leader, size_t most_rows);
// Gives each its rows of the outputs, and sets its outcome.
Status batch_share_results(const Batch *batch, const BatchedCall *leader);
// Whose data most likely caused a kernel's fault, or NULL.
BatchedCall *batch_suspect(const Batch *batch, const BatchedCall *leader);

Status batch_run(Batch *batch);
void batch_close(Batch *batch);
