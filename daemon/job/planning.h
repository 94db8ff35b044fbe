// Settles a job's types, and finds its plan.
#pragma once

#include "daemon/job/job.h"

// Before its data arrives, with no lock held.
Status job_plan_ahead(Job *job);
// For a run, with the job's optimizer and tensors locked.
Status job_plan_locked(Job *job);
