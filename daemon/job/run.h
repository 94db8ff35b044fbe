// One run of a job.
#pragma once

#include "daemon/job/job.h"

// Locks, gives out memory, launches, waits once, and commits. It is a body for transact(), whose
// context is the job.
Status job_run_once(Transaction *transaction, void *context);
