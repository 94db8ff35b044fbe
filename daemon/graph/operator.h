// What a node can do: its ports, and its rules for types, gradients and running.
//
// Each row of the op table gives an operator, and `NAME_grad` if it is differentiable. Passes have
// a few of their own, which no user can name.
#pragma once

#include "daemon/graph/graph.h"

#include <string.h>

// Where a value lies: so far into one of the pieces of memory that a run is given.
typedef struct {
    size_t base;
    size_t offset;
} Location;

// All that a node needs in order to run.
typedef struct {
    Lane *lane;
    const Graph *graph;
    const Location *locations; // by value
    char *const *bases;
    void *scratch;
} Launch;

// A node's share of reverse-mode differentiation.
typedef struct {
    const Node *node;
    const ValueId *upstream; // by output: the loss's gradient by it, or NO_VALUE for zero
    const bool *wanted;      // by input
    ValueId *gradients;      // by input: the rule sets those that are wanted, and not zero
} Pullback;

// Which of a kernel call's tensors a port is.
typedef enum { ROLE_INPUT, ROLE_UPSTREAM, ROLE_OUTPUT, ROLE_GRADIENT } PortRole;

typedef struct {
    Port port;
    PortRole role;
    int index;
} OperatorPort;

enum { MAX_PORTS = MAX_INPUTS + MAX_OUTPUTS };

// A node may have more inputs or outputs than this: the last port then stands for the rest.
typedef struct {
    OperatorPort items[MAX_PORTS];
    size_t count;
    bool is_numbered; // the last is named as x0 is, and a step may go on with x1, x2 and so on
} Ports;

typedef struct Rule Rule;

struct Operator {
    char name[64];
    Ports inputs;
    Ports outputs;
    const Parameter *parameters; // ends at the first without a name

    // Checks the inputs' types, and sets the outputs'.
    Status (*infer)(Graph *graph, const Node *node);
    // Whether the output is the first input's memory, so that nothing need run. May be NULL.
    bool (*is_view)(const Graph *graph, const Node *node);
    // How much scratch memory a launch needs. May be NULL.
    Status (*prepare)(const Graph *graph, const Node *node, const Backend *backend, size_t *bytes);
    void (*launch)(const Launch *launch, const Node *node);
    // In place of a launch: emits the nodes that give the outputs, whose types are set.
    Status (*lower)(Graph *graph, const Node *node);

    // Emits the nodes that give the gradients. Without it, one that reaches the node is an error.
    Status (*differentiate)(Graph *graph, const Pullback *pullback);
    // For a node whose first output is the loss itself: emits, in its place, one that gives the
    // gradients too. May be NULL.
    Status (*differentiate_in_place)(Graph *graph, const Pullback *pullback);

    const Op *row;           // of the op table, if it has one
    bool is_backward;        // it gives the row's gradients
    const Operator *adjoint; // the row's backward function with all its ports, if there is one
    const Operator *forward; // of a backward one
    const Rule *rule;        // the row's gradients in terms of other ops, if it has that
    size_t index;            // among those that users can name
};

// Those that users can name, in order of name.
size_t operator_count(void);
const Operator *operator_at(size_t index);
// NULL if there is none.
const Operator *operator_find(const char *name);

// `kind` is what to call the port in an error.
Status ports_find(const Ports *ports, const char *kind, const char *name, size_t *position);

static inline const OperatorPort *port_at(const Ports *ports, size_t position) {
    return &ports->items[min_size(position, ports->count - 1)];
}

static inline bool node_is(const Node *node, const char *op) {
    return strcmp(node->op->name, op) == 0;
}

static inline bool node_is_view(const Graph *graph, const Node *node) {
    return node->op->is_view && node->op->is_view(graph, node);
}

// With no memory.
static inline Tensor graph_tensor(const Graph *graph, ValueId id) {
    const ValueType *type = graph_type(graph, id);
    return (Tensor){NULL, type->datatype, type->shape};
}

static inline Tensor launch_tensor(const Launch *launch, ValueId id) {
    const ValueType *type = graph_type(launch->graph, id);
    if (!type_is_present(type)) return (Tensor){0};
    const Location *location = &launch->locations[id];
    return (Tensor){launch->bases[location->base] + location->offset, type->datatype, type->shape};
}
