// The pass that gives every value its type, for one way of calling a graph.
#pragma once

#include "daemon/graph/graph.h"

// What is known of an input before the graph has had its say.
typedef struct {
    const char *name; // for errors
    ValueType type;   // without a datatype, the first node that reads it chooses one
    NumberKind numbers;
    bool is_absent;
    bool is_trained;
    bool is_frozen;    // its buffer is a published version's, whose bytes never change
    uint8_t objective; // that trains it
    bool is_unshaped;  // it is the vector that `bytes` hold
    size_t bytes;
    size_t same_as; // the first input that is the same tensor, which is usually itself
} InputSpec;

typedef struct {
    // The graph's, and then any more that are only passed on. Those get the next ids.
    const InputSpec *inputs;
    size_t input_count;
    const ValueId *kept; // what is wanted afterwards, though no node may read it
    size_t kept_count;
    Symbols *symbols; // of the inputs' dimensions, or NULL
} Specialization;

// Free the graph whatever the result.
Status graph_specialize(Graph *graph, const Graph *source, const Specialization *specialization);

// Gives an input with no datatype the one given, and then a shape if it has none.
Status input_settle(const InputSpec *input, Datatype datatype, ValueType *type);
