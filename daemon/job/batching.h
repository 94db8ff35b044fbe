// The way of a call that may be joined with others. These stand in for job_open() and job_run(),
// which they are for any other call.
//
// Such a call has only its data until it is known to run alone: a batch's members need no plan and
// no tensor of their own. A batch that fails is split and run again, down to single calls, so each
// error is the one that the call would have had alone.
#pragma once

#include "daemon/job/job.h"

Status batching_open(Job *job, Context *context, const Invocation *invocation, size_t binary_bytes);
void batching_run(Job *job);
