// What a call runs: a graph, with the names by which a request reaches its values. It is one op, a
// request's steps, a stored program or an ONNX model, and never changes once it is shared.
#pragma once

#include "daemon/command/inference.h"
#include "daemon/command/model_use.h"
#include "daemon/command/names.h"
#include "daemon/graph/generators.h"

#include <stdatomic.h>

typedef struct {
    const char *name;
    ValueType type; // FREE_DIMENSION where a length may vary
} Declaration;

// A `minimize` step.
typedef struct {
    ValueId loss;
    const char *origin;
    StepOptions options;
} Minimization;

// What a stored program adds to its steps.
typedef struct {
    Inference defaults; // its declared inputs, and what a call need not say
    Names inputs;       // those that a call may give
    Names declared;     // those of them that it declares, which come first in `defaults`
    size_t declared_count;
    Declaration *outputs; // those that a call gets unless it lists others
    size_t output_count;
    Names offered; // those, and the ones that it stores
} Signature;

typedef struct JoinSurvey JoinSurvey;

// Zero: its calls are never joined.
typedef struct {
    size_t most_rows;
    int64_t delay_microseconds;
} BatchingOptions;

typedef struct {
    uint64_t serial;          // no other function has it
    atomic_size_t references; // for the store, whose models share it
    Graph graph;
    Pool strings;
    Generators generators;

    // For one op, whose ports are the graph's inputs and its node's outputs. NULL otherwise.
    const Operator *op;
    Names inputs;        // the names that no earlier step has written, to their places as inputs
    Names outputs;       // each name that a step writes, to its last value
    ValueId *loose_ends; // what a reply has by default: the losses, and what no step reads
    size_t loose_end_count;

    Minimization *minimizations;
    size_t minimization_count;
    uint64_t repeat; // if one of those gives it
    size_t gradients_steps;

    ModelUse *uses;
    size_t use_count;

    bool is_stored;
    Signature signature;
    BatchingOptions batching;
    JoinSurvey *_Atomic survey; // of its batching; set once, perhaps only by its first call
} Function;

// Destroy the function whatever the result.
Status function_create(Function **function);
Status function_create_for_op(const Operator *op, const Attribute *attributes, size_t count,
                              Function **function);
// Its inputs are declared, as a stored program's are.
Status function_create_for_network(Network *network, Function **function);

// Takes the use's network, whatever the result, and adds the inputs for its tensors.
Status function_add_use(Function *function, ModelUse use);

// Adds to the signature.
Status function_declare_output(Function *function, const char *name, const ValueType *type);
// Once the signature has its defaults and outputs: calls are held to it from now on.
Status function_seal_signature(Function *function);

size_t function_bytes(const Function *function);
// Takes NULL.
void function_destroy(Function *function);
