// One call of a function, or one optimizer step, from its binding to its results.
//
//     TRY(job_open(&job, context, &invocation));   // binds, plans ahead, and makes room for the
//     data TRY(job_write(&job, bytes, count));          // as the binary data arrives
//     job_run(&job);                               // locks, launches, waits once, and commits
//     TRY(outcome_report(&job.outcome));
//     ... read job.results ...
//     job_close(&job);
//
// A job holds no lock between these calls, so each may be made on another thread.
#pragma once

#include "daemon/job/feeds.h"
#include "daemon/job/profile.h"
#include "daemon/job/results.h"
#include "daemon/job/trainings.h"
#include "daemon/store/linking.h"

// Zero is a closed one.
typedef struct {
    Context *context;
    const Invocation *invocation;
    Binding binding;
    ModelClaims models; // see job_claim_models()
    Feeds feeds;
    Trainings trainings;
    Results results;
    Profile profile; // of its last run, if it asked
    Plan *plan;      // NULL for an optimizer step

    // Where the lane's workspace is too small. Later runs use them again.
    Buffer *arena;
    Buffer *update_scratch;

    uint64_t repeat;
    uint64_t completed;
    Ticket ticket;         // ticket_check() says whether it is still wanted; it has its times too
    Cost step_cost;        // if it has no plan
    bool must_be_admitted; // before it locks again
    bool must_compile;     // its plan, or prepare its tensors, which it does with no lock held
    bool was_turned_away;  // by a full queue
    size_t batch_rows;     // of the batch that it ran in; 0 unless its model is batched
    uint64_t fault;        // the lane's, if a kernel's fault ended it; otherwise NO_FAULT
    Outcome outcome;
} Job;

// Close the job whatever the result of either.
// `binary_bytes` is how much binary data will come, or UNKNOWN_SIZE.
Status job_open(Job *job, Context *context, const Invocation *invocation, size_t binary_bytes);
// The same in two parts, for a batch, which settles its shapes in between.
Status job_bind(Job *job, Context *context, const Invocation *invocation);
Status job_open_bound(Job *job, size_t binary_bytes);
// The same in two parts, for a call that may be run as part of a batch instead (batching.h). The
// first only takes its data.
Status job_open_for_data(Job *job, Context *context, const Invocation *invocation,
                         size_t binary_bytes);
Status job_complete(Job *job);
// For a call in the log, whose entry has the data as it was first read.
Status job_open_logged(Job *job, Context *context, const Entry *entry);
Status job_write(Job *job, const char *bytes, size_t count);
// Makes all its runs, in as few transactions as leave others their turn, and sets `outcome`.
void job_run(Job *job);
void job_close(Job *job);

static inline bool job_changes_state(const Job *job) {
    return job->trainings.count > 0 || job->binding.stored_count > 0;
}
