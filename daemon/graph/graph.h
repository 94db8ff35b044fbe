// A computation: nodes that read and write values, in an order in which they can run.
//
//     Graph graph = {0};
//     ValueId x, y;
//     TRY(graph_add_input(&graph, "x", NULL, &x));
//     TRY(graph_add_value(&graph, "y", &y));
//     TRY(graph_add_node(&graph, &(Node){operator_find("relu"), NULL, &x, 1, &y, 1}));
//
// Only the code that builds a graph has it as other than `const`. A pass reads one graph and builds
// another, in which every value keeps its id. A graph holds no address of a tensor.
#pragma once

#include "daemon/graph/numbers.h"
#include "daemon/graph/pool.h"
#include "daemon/graph/precision.h"
#include "kernels/op.h"

enum { MAX_NODES = 1 << 20, MAX_VALUES = 1 << 24 };

typedef struct Operator Operator;

typedef uint32_t ValueId;
#define NO_VALUE UINT32_MAX

typedef struct {
    Datatype datatype; // DATATYPE_NONE: not inferred yet, or afterwards absent
    Shape shape;       // its dimensions may be the graph's symbols
} ValueType;

typedef enum { VALUE_INPUT, VALUE_LITERAL, VALUE_COMPUTED } ValueKind;

typedef struct {
    const char *name;   // for errors
    const char *origin; // of the first node that reads an input or a literal
    ValueKind kind;
    uint32_t index; // among the graph's inputs or its literals
    ValueType type;
    bool is_trained;   // an input by which a gradient is wanted
    uint8_t objective; // if so, whose
    bool is_frozen;    // an input whose bytes never change
} Value;

// What a node sets one of its operator's parameters to.
typedef struct {
    int parameter; // its place in the operator's list
    ParameterKind kind;
    union {
        double real;
        int64_t integer;
        bool flag;
        int choice;
        Datatype datatype;
        Shape shape;
        Dimensions dimensions;
    };
} Attribute;

typedef struct {
    const Operator *op;
    const char *origin;    // what the user wrote, as in "step 3 (relu)"; may be NULL
    const ValueId *inputs; // by port; NO_VALUE where one is left out
    size_t input_count;
    const ValueId *outputs; // by port; NO_VALUE where an optional one is not wanted
    size_t output_count;
    const Attribute *attributes; // those that are not left at their defaults
    size_t attribute_count;
    bool is_implied;     // a rule or a composite asked for it, and not the user
    Precision precision; // of the model that it is part of
    // For a node that a pass made of several.
    const char *const *origins; // theirs, each of which may be NULL
    size_t origin_count;
    Fusion *fusion; // if that is what it runs
} Node;

// Zero is an empty one. It borrows its strings, its literals' text and its symbols.
typedef struct {
    Value *values;
    size_t value_count;
    Node *nodes;
    size_t node_count;
    ValueId *inputs;
    size_t input_count;
    Numbers *literals;
    size_t literal_count;
    Symbols *symbols; // NULL if every dimension is a number
    Pool pool;        // holds the nodes' lists
} Graph;

Status graph_add_input(Graph *graph, const char *name, const char *origin, ValueId *id);
Status graph_add_literal(Graph *graph, const char *name, const char *origin, const ValueType *type,
                         const Numbers *numbers, ValueId *id);
// A value that a node will write.
Status graph_add_value(Graph *graph, const char *name, ValueId *id);
Status graph_add_typed_value(Graph *graph, const char *name, ValueType type, ValueId *id);
// Copies the node and its lists.
Status graph_add_node(Graph *graph, const Node *node);
// The same for a graph whose values have types, and gives the node's outputs theirs. Casts come
// before it if its inputs are promoted, and other nodes take its place if it has no kernel.
Status graph_emit(Graph *graph, const Node *node);

// A shape or a list of dimensions is left empty. Equal attributes get equal bytes.
void attribute_set(Attribute *attribute, int parameter, ParameterKind kind, double value);

// How a pass starts: `graph` gets the values of `source`, and no nodes. Free it whatever the
// result.
Status graph_copy_values(Graph *graph, const Graph *source);

// Of any one node, and at least 1.
size_t graph_most_inputs(const Graph *graph);
// The host memory that it takes.
size_t graph_bytes(const Graph *graph);
void graph_free(Graph *graph);

// The type of an absent value for NO_VALUE.
static inline const ValueType *graph_type(const Graph *graph, ValueId id) {
    static const ValueType absent = {DATATYPE_NONE};
    return id == NO_VALUE ? &absent : &graph->values[id].type;
}

static inline bool type_is_present(const ValueType *type) {
    return type->datatype != DATATYPE_NONE;
}

static inline bool graph_has(const Graph *graph, ValueId id) {
    return type_is_present(graph_type(graph, id));
}

// The length of a value's last dimension but `back`, or 1 if it has none such.
static inline size_t length_from_end(const Graph *graph, ValueId id, int back) {
    const Shape *shape = &graph_type(graph, id)->shape;
    return back < shape->rank ? shape->dims[shape->rank - 1 - back] : 1;
}

static inline size_t type_bytes(const ValueType *type) {
    return shape_bytes(&type->shape, type->datatype);
}

// If `status` is a failure, says where in the user's program it arose.
static inline Status status_at(Status status, const char *origin) {
    if (status != STATUS_OK && origin) status_prefix_message("%s: ", origin);
    return status;
}
