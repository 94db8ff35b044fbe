// Every inference request is a program: values, a list of steps over them, and perhaps a final
// update. An op call has one step; an optimizer step has only the update.
//
// A program is decoded (decode.c), checked (check.c) and given its data (intake.c) with no lock
// held. program_run() then locks, checks again, gives out memory (placement.c), launches, waits
// once, and commits. Until that last part nothing has changed.
#pragma once

#include "daemon/engine/model.h"
#include "daemon/engine/training.h"

#define UNKNOWN_SIZE SIZE_MAX

// The upper half of a compute lane's staging holds small inputs, and then small outputs.
enum {
    PARCEL_BYTES = LANE_STAGING_BYTES / 4,
    RETURNED_BYTES = LANE_STAGING_BYTES / 4,
    PACKED_ALIGNMENT = 16,
};

// What a request is addressed to.
typedef struct {
    Tenant *tenant;
    const Model *model;
    const char *optimizer; // NULL: optimizer_step takes it from the parameters
    bool is_flush;
    bool may_share;      // whether the client may use shared memory
    size_t binary_bytes; // how much follows the JSON, or UNKNOWN_SIZE
} Invocation;

typedef struct {
    const Model *model;
    Call call;
    Value *inputs[MAX_MODEL_PORTS]; // by the model's ports; NULL: not given
    Value *outputs[MAX_MODEL_PORTS];
} Step;

// An output for the reply. After the run it is in `bytes` or, if large, in `buffer`.
typedef struct {
    Value *value;
    bool is_listed;
    bool binary;
    SharedRange shared; // if it has a region, the output is written there instead
    Region *region;

    const char *bytes;
    Buffer *buffer;
    char *copy_to; // where the run must copy the value, if anywhere
} Result;

typedef struct {
    Value *value;
    Resident *target;
    Contents contents; // during the commit
} Store;

typedef struct {
    Tenant *tenant;
    Claims claims;
    Value *values;
    size_t value_count;
    Step *steps;
    size_t step_count;
    Training training;
    Result *results;
    size_t result_count;
    Store *stores;
    size_t store_count;

    char *parcel; // the small inputs, which reach the device in one copy
    size_t parcel_bytes;
    size_t filling; // the value that `upload` takes binary data for
    Upload upload;
    Buffer *scratch;
    char *returned; // the small results
    size_t returned_bytes;

    Nanoseconds queued; // waiting for locks and a lane
} Program;

// The request outlives the program. Close the program whatever the result; zero is a closed one.
Status program_open(Program *program, const Invocation *invocation, InferRequest *request);
// Takes the binary data, in pieces.
Status program_write(Program *program, const char *bytes, size_t count);
Status program_run(Program *program);
void program_close(Program *program);

// The stages, for the engine's own use.
Status program_decode(Program *program, const Invocation *invocation, InferRequest *request);
Status program_check(Program *program, bool is_locked);
Status program_open_intake(Program *program, size_t binary_bytes);
Status program_finish_intake(Program *program);
Status program_place(Program *program, Workspace workspace);

static inline char *staged_parcel(const Lane *lane) {
    return lane->staging + LANE_STAGING_BYTES / 2;
}

static inline char *staged_results(const Lane *lane) {
    return staged_parcel(lane) + PARCEL_BYTES;
}
