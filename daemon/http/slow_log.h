// Logs the calls that took longer than --slow-request, and where their time went.
#pragma once

#include "daemon/http/exchange.h"
#include "daemon/job/job.h"

// For a call that has ended. `received` is when its request was whole, or 0 if it never was.
void slow_log_consider(const Exchange *exchange, const Job *job, Nanoseconds received);
