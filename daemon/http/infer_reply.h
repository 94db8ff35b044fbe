#pragma once

#include "daemon/http/reply.h"
#include "daemon/job/job.h"

#define HEADER_LENGTH "Inference-Header-Content-Length"

// The standard reply, for a job that has run.
Status infer_reply_write(Reply *reply, const Job *job);
