// A job's runs.
#pragma once

#include "daemon/job/job.h"

// Locks, and makes one run or more: each gives out memory, launches and waits once. Then it
// commits. It is a body for transact(), whose context is the job.
Status job_run_some(Transaction *transaction, void *context);
