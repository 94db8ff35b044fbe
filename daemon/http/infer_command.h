// An inference request's JSON, or its query, as the function to call and what to call it with.
#pragma once

#include "daemon/http/exchange.h"
#include "daemon/import/infer_request.h"
#include "daemon/job/job.h"
#include "daemon/service/functions.h"
#include "daemon/service/models.h"

typedef enum { CALL_MODEL, CALL_STEPS, CALL_STEP, CALL_FLUSH } CallKind;

// The caller fills the first part. Close it whatever happens.
typedef struct {
    CallKind kind;
    FoundModel model;      // for a request's own steps, only its statistics and linkage
    Invocation invocation; // only its `model`

    InferRequest request;
    Pool gradients; // a step's table of them, and their names
    HeldFunction held;
} InferCommand;

// `is_raw`: the body is one input's bytes, and there is no JSON.
Status infer_command_read(InferCommand *command, Exchange *exchange, bool is_raw);
void infer_command_close(InferCommand *command);
