// What an optimizer trains, with which settings, and each parameter's state.
#pragma once

#include "daemon/command/optimizer_spec.h"
#include "daemon/store/claims.h"

// A parameter of an optimizer. The tensor cannot be deleted or reshaped meanwhile.
typedef struct {
    Resident *tensor;
    size_t group;
    Buffer *state[STATE_COUNT];
    int64_t steps;
    int64_t momentum_steps; // those that SGD's buffer has seen
    size_t sum_offset;      // in a round's sums
    bool in_round;
} Param;

// Zero is an empty one.
typedef struct {
    Settings shared;
    Settings *groups; // what each sets for itself
    size_t group_count;
    bool has_groups; // false: one implicit group
    Param *params;   // in order of group
    size_t param_count;
    size_t sum_bytes;
    char *created_as; // tells whether a request to create it again is the same one

    Tenant *payer;
    size_t charged;
} Definition;

// What the spec says, over `base` if there is one. Each parameter is claimed for writing, and has
// no state yet. Free the definition whatever the result.
Status definition_create(Definition *definition, const OptimizerSpec *spec, const Definition *base,
                         Claims *claims);
// With its tensors locked: gives each parameter its place in a round's sums, and charges the host
// memory. It is to replace `former`, so only what it needs beyond that can be refused.
Status definition_complete(Definition *definition, Tenant *tenant, const Definition *former,
                           const char *created_as);
void definition_free(Definition *definition);

Settings definition_settings(const Definition *definition, size_t group);
// Of all its parameters' states.
size_t definition_state_bytes(const Definition *definition);
// As PyTorch names them.
const char *state_name(const Definition *definition, StateKind kind);

// The size of each of a parameter's states. Its tensor is locked.
size_t param_state_bytes(const Param *param);
// For a definition that is not in use yet. Adds the state that the parameter's settings need and it
// lacks: zeros, and a master copy.
Status param_provide_state(Param *param, const Definition *definition, Tenant *tenant);

// A checkpoint, a listing or a restore makes this many of whatever is kept, and cannot be refused.
enum { CHARGED_COPIES = 3 };
