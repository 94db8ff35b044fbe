// Every inference request is a program: values, a list of steps over them, and perhaps a final
// update. An op call has one step; an optimizer step has only the update.
//
// A program is decoded (decode.c, steps.c), checked (check.c) and given its data (intake.c) with no
// lock held. Each run then locks, checks again, adds the backward steps (backward.c), gives out
// memory (placement.c), launches (launch.c), waits once, and commits. Until that last part nothing
// has changed.
#pragma once

#include "daemon/engine/model.h"
#include "daemon/engine/training.h"
#include "daemon/store/stored_program.h"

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
    const Models *models;
    const Model *model;          // NULL: the steps are the request's, or those of
    const StoredProgram *stored; // this
    const char *optimizer;       // NULL: optimizer_step takes it from the parameters
    bool is_flush;
    bool may_share;      // whether the client may use shared memory
    size_t binary_bytes; // how much follows the JSON, or UNKNOWN_SIZE
    // Asked between the runs of a `repeat`, which ends with its failure.
    Status (*check_wanted)(void *context);
    void *context;
} Invocation;

enum { STEP_TENSORS = 2 * (MAX_INPUTS + MAX_OUTPUTS) };

typedef struct {
    const Model *model; // NULL for a step of the backward pass
    unsigned number;    // of the request's step that it is, or comes from
    Call call;
    // The values of the call's tensors; NULL where there is none. What is read comes first.
    union {
        struct {
            Value *inputs[MAX_INPUTS];
            Value *upstream[MAX_OUTPUTS];
            Value *outputs[MAX_OUTPUTS];
            Value *gradients[MAX_INPUTS];
        };
        Value *values[STEP_TENSORS];
    };
    size_t scratch_offset; // in the arena
} Step;

// A stored program's input, and the value that a call gives it.
typedef struct {
    Value *value;
    const RequestInput *declaration;
} Argument;

// An output for the reply. After the run it is in `bytes` or, if large, in `buffer`.
typedef struct {
    Value *value;
    const char *name; // NULL: it is for the daemon, and not in the reply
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
    const Invocation *invocation;
    const InferRequest *source; // of the steps, if they are the client's
    Claims claims;
    size_t charged; // for the two arrays below, which never move
    Value *values;
    size_t value_count;
    Step *steps;
    size_t step_count;
    Argument *arguments;
    size_t argument_count;
    RequestInput *constants; // data that is written into steps
    size_t constant_count;

    Value *loss;            // what `minimize` is given, if there is one
    unsigned minimize_step; // its number
    size_t forward_values;  // the backward pass comes after these
    size_t forward_steps;
    Training training;
    Result *results;
    size_t result_count;
    Store *stores;
    size_t store_count;

    char *parcel; // the small inputs, which reach the device in one copy
    size_t parcel_bytes;
    size_t filling; // the value that `upload` takes binary data for
    Upload upload;
    Buffer *arena; // for intermediates, where the workspace is too small
    Buffer *update_scratch;
    Text replay_key;
    char *returned; // the small results
    size_t returned_bytes;

    uint64_t repeat;
    uint64_t completed;
    Nanoseconds queued; // waiting for locks and a lane
} Program;

// The invocation and the request outlive the program. Close the program whatever the result; zero
// is a closed one.
Status program_open(Program *program, const Invocation *invocation, InferRequest *request);
// Takes the binary data, in pieces.
Status program_write(Program *program, const char *bytes, size_t count);
Status program_run(Program *program);
void program_close(Program *program);

// The stages, for the engine's own use.
Status program_decode(Program *program, const Invocation *invocation, InferRequest *request);
// With none of the program's locks held, and then with all of them.
Status program_check_ahead(Program *program);
Status program_check_locked(Program *program);
// Forgets the last backward pass, and makes one for the values as they are now described.
void program_drop_backward(Program *program);
Status program_add_backward(Program *program);
Status program_open_intake(Program *program, size_t binary_bytes);
Status program_finish_intake(Program *program);
Status program_place(Program *program, Workspace workspace);
// Lets go of what the last run computed.
void program_unplace(Program *program);
Status program_launch(Program *program, Workspace workspace);

// Describes what a step writes, from what it reads.
Status step_plan(Step *step);
Value *program_add_value(Program *program, const char *name);
// If `status` is a failure and the program has steps of the client's, says which one it concerns.
Status program_about_step(const Program *program, Status status, unsigned number);

// The call's tensor that `step->values[position]` belongs to.
static inline Tensor *step_tensor(Step *step, int position) {
    Call *call = &step->call;
    if (position < MAX_INPUTS) return &call->inputs[position];
    if (position < STEP_TENSORS / 2) return &call->upstream[position - MAX_INPUTS];
    position -= STEP_TENSORS / 2;
    return position < MAX_OUTPUTS ? &call->outputs[position]
                                  : &call->gradients[position - MAX_OUTPUTS];
}

static inline Value **step_port(Step *step, const ModelPort *port) {
    Value **const lists[] = {[ROLE_INPUT] = step->inputs,
                             [ROLE_UPSTREAM] = step->upstream,
                             [ROLE_OUTPUT] = step->outputs,
                             [ROLE_GRADIENT] = step->gradients};
    return &lists[port->role][port->index];
}

static inline char *staged_parcel(const Lane *lane) {
    return lane->staging + LANE_STAGING_BYTES / 2;
}

static inline char *staged_results(const Lane *lane) {
    return staged_parcel(lane) + PARCEL_BYTES;
}
