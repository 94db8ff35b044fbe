// A job's way to the device: its locks, its turn, and the checks that stop it.
#pragma once

#include "daemon/job/job.h"

// Fills in the ticket, once the job has its invocation.
void job_open_ticket(Job *job);

// The models, the optimizers and then the tensors. A failure leaves none locked.
Status job_lock(Job *job);
void job_unlock(Job *job);

// Of its next run, which has been planned.
Cost *job_cost(Job *job);

// What a long run shows its lane.
typedef struct {
    Interrupter interrupter;
    Job *job;
    Nanoseconds next_check;
    Status status;
} Watch;

void watch_open(Watch *watch, Job *job, Nanoseconds now);

static inline Scheduler *job_scheduler(const Job *job) {
    return &job->context->tenant->device->scheduler;
}
