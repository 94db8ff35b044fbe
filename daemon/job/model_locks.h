// Most calls of a model lock nothing of it. Two kinds lock it for reading: one that changes state,
// which the log must put in order with the model's versions, and one that reads the working
// weights, which must not become another file's meanwhile.
#pragma once

#include "daemon/job/job.h"

// Once the job has its tensors.
Status job_claim_models(Job *job);
// Locks them, and binds the versions that they have now. A failure leaves none locked.
Status job_lock_models(Job *job, const Patience *patience);
