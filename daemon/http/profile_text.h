#pragma once

#include "daemon/job/job.h"

// The profile of a job that has run with one: JSON, as a quoted string.
void profile_append_quoted(Text *text, const Job *job);
