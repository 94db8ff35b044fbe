#pragma once

#include "daemon/http/reply.h"
#include "daemon/job/job.h"

#define HEADER_LENGTH "Inference-Header-Content-Length"

// The standard reply, for a job that has run. `id` may be NULL.
Status infer_reply_write(Reply *reply, const char *model, const char *id, const Job *job);
