// Gives a job the prepared tensors that its plan reads, in its binding's `prepared`.
#pragma once

#include "daemon/job/job.h"

// Takes references to those that there are, and returns whether that is all.
bool job_find_prepared(Job *job);
void job_release_prepared(Job *job);

// Computes those that are missing. The job holds no lock, and has to find them afterwards.
Status job_prepare(Job *job);
