#pragma once

#include "daemon/engine/program.h"
#include "daemon/http/reply.h"

#define HEADER_LENGTH "Inference-Header-Content-Length"

// The standard reply, for a program that has run. `id` may be NULL.
Status infer_reply_write(Reply *reply, const char *model, const char *id, const Program *program);
