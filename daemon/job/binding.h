// Gives a request's names their meaning: the graph's inputs and values, and resident tensors.
#pragma once

#include "daemon/command/function.h"
#include "daemon/runtime/plan.h"
#include "daemon/store/claims.h"
#include "daemon/store/linkage.h"

// One with no `given`, `resident` or `frozen` is an op's port that was left out.
typedef struct {
    const char *name;
    const RequestInput *given;       // its data comes with the request
    Resident *resident;              // or else it is this tensor
    const Contents *frozen;          // or a published version's; or both, if they share a buffer
    const RequestInput *declaration; // a stored program's, which it must fit
    Resident *param;                 // in an optimizer step, the parameter whose gradient it is
    ValueType param_type;
    Buffer *snapshot; // during a run, of a resident gradient that the step itself moves
    bool is_used;
    ValueType type; // once it is settled
} Input;

// An output for the reply.
typedef struct {
    const char *name; // NULL: it is for the daemon, and not in the reply
    bool binary;
    const RequestOutput *listed; // NULL if it is there by default
    size_t output;               // among the plan's
    Resident *param;             // or, in an optimizer step, this parameter once it has moved
} Returned;

// An output that becomes a resident tensor.
typedef struct {
    const char *name;
    size_t output;
    Resident *target;
} Stored;

// The arrays are made large enough at the start, and never move.
typedef struct {
    const Function *function; // NULL for an optimizer step
    const Inference *request;
    const Linkage *linkage; // may be NULL; it fits the function
    Claims claims;
    bool lacks_tensors;      // see binding_open_for_data()
    bool is_unprepared;      // there was no room for its prepared tensors
    const JoinProof *padded; // if it is a batch's, whose lengths are
    void *memory;            // of all the arrays
    size_t charged;

    Input *inputs; // the graph's, and then those that are only passed on
    InputSpec *specs;
    size_t input_count;
    size_t *fed; // the inputs whose data comes with the request, in its order
    size_t fed_count;
    Output *outputs;
    size_t output_count;
    Returned *returned;
    size_t returned_count;
    Stored *stored;
    size_t stored_count;

    // Room for a run's.
    char **bases;
    Buffer **buffers;
    Buffer **frozen;   // by input
    Buffer **prepared; // by recipe, with a reference to each
    size_t prepared_count;
} Binding;

// Both pin the tensors, and lock none. Close the binding whatever the result; zero is a closed one.
Status binding_open(Binding *binding, Tenant *tenant, const Function *function,
                    const Inference *request, const Linkage *linkage);
// Only enough to take the data, for a request that brings some for each declared input and for no
// other, and a function that changes nothing. It knows no tensor, and none of the graph's values.
Status binding_open_for_data(Binding *binding, Tenant *tenant, const Function *function,
                             const Inference *request, const Linkage *linkage);
// Again, once the linkage has other weights.
void binding_link_models(const Binding *binding);
// The request's inputs are gradients, and its outputs parameters.
Status binding_open_for_step(Binding *binding, Tenant *tenant, const Inference *request);
void binding_close(Binding *binding);

// The place of a function's value among the returned, or else their count.
size_t binding_find_returned(const Binding *binding, ValueId value);

// During a run. NULL if its data comes with the request, or it is left out.
static inline Buffer *input_buffer(const Input *input) {
    if (input->frozen) return input->frozen->buffer;
    if (!input->resident) return NULL;
    return input->snapshot ? input->snapshot : input->resident->contents.buffer;
}

// For the two that open one.
Status binding_make_room(Binding *binding, size_t inputs, size_t returned, size_t stored);
Status binding_give(Binding *binding, size_t input, const RequestInput *given);

#define fail_given_twice(name) fail(STATUS_BAD_REQUEST, "input \"%.255s\" is given twice", name)
