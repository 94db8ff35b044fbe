// A graph made ready for one way of calling it: typed, differentiated, optimised and laid out in
// memory.
//
// A plan holds no tensor and no address, only types and offsets. So whatever happens to the tensors
// that a call reads, the plan for their types and shapes is right. Any number of runs may share
// one.
#pragma once

#include "daemon/graph/frozen.h"
#include "daemon/graph/gradients.h"
#include "daemon/graph/specialize.h"
#include "daemon/runtime/cache.h"
#include "daemon/runtime/layout.h"
#include "daemon/scheduler/cost.h"
#include "kernels/jit/compiler.h"
#include "kernels/lane_pool.h"

typedef struct JoinProof JoinProof;

// All that a plan depends on.
typedef struct {
    const Graph *graph; // outlives every use of the plan, which borrows its strings
    uint64_t serial;    // no other graph has it, now or later
    const InputSpec *inputs;
    size_t input_count;
    const Output *outputs;
    size_t output_count;
    const Objective *objectives; // their losses are the same for each plan of a graph
    size_t objective_count;
    Symbols *symbols;        // of the inputs' dimensions. A plan that has any only tells types
    const JoinProof *padded; // for a batch of unequal lengths, whose guards the plan then has
} PlanRequest;

// Its outputs' values, for the caller to free. NULL if the host is out of memory.
ValueId *plan_request_values(const PlanRequest *request);

typedef struct Replay Replay;

typedef struct {
    Graph graph;
    // The request's, and then the gradient of each input in `trained`, or the guards' witnesses.
    Output *outputs;
    size_t output_count;
    size_t *trained;
    size_t trained_count;
    Recipe *recipes; // of the graph's last inputs, which the request has not
    size_t recipe_count;
    Graph preparation; // which computes those, so that a new version need not be planned again
    Layout layout;
    char *literals; // as they lie in the arena
    size_t launch_count;
    double guessed_time; // of its nodes together
    Cost cost;           // of a run, with its update
    KernelSet kernels;   // of its fusions, which must be ready before it runs

    Backend *backend;
    CacheEntry *entry;               // NULL if it is not a cache's
    Replay *replays[MAX_POOL_LANES]; // each belongs to whoever holds that lane
} Plan;

// Destroy the plan whatever the result.
Status plan_create(const PlanRequest *request, Backend *backend, Plan **created);
// The plan that computes some of that one's prepared tensors, which are its outputs. `is_wanted`
// goes by recipe.
Status plan_create_preparation(const Plan *plan, const bool *is_wanted, Plan **created);
// Converts the literals, which completes it.
Status plan_load_literals(Plan *plan);
// The host memory that it takes when complete.
size_t plan_bytes(const Plan *plan);
// Takes NULL.
void plan_destroy(Plan *plan);

static inline size_t plan_base_count(const Plan *plan) {
    return plan->layout.first_buffer_base + plan->layout.buffer_count;
}

static inline const ValueType *plan_input_type(const Plan *plan, size_t input) {
    return graph_type(&plan->graph, plan->graph.inputs[input]);
}

static inline const ValueType *plan_output_type(const Plan *plan, size_t output) {
    return graph_type(&plan->graph, plan->outputs[output].value);
}
