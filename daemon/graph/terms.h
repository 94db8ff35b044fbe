// What fusion sees of a graph: each value as one operation on others, if it can be.
//
// A view has no term of its own, since a term knows only how many elements it has. A value's term
// has the value's id. Those that follow are parts of a node, such as the terms that a loss adds up.
#pragma once

#include "daemon/graph/simplify.h"
#include "kernels/fusion.h"

typedef uint32_t TermId;

// For a reader that goes through its own elements.
typedef struct {
    TermId term;
    AccessPattern access;
} Argument;

typedef struct {
    Operation operation; // OPERATION_LOAD for what no fusion can compute
    size_t count;
    Datatype datatype;
    Datatype precision; // FP32 or FP64; DATATYPE_NONE if it touches only flags
    const Node *node;
    // A reduction has one, and its `access` says which result each element goes to.
    Argument arguments[MAX_MAP_INPUTS];
    int argument_count;
    // Within a fusion a half type keeps the bits of an FP32. But this one decides a comparison or
    // the like, so it is rounded as if it were stored.
    bool is_tested;
    bool is_ranked; // its extreme is taken, to which some of it must stay equal
    bool is_read;
    bool is_stored; // it is kept, or a node that does not fuse reads it
    // Only for the CPU.
    uint8_t work;     // what computing it costs, in passes over memory
    bool is_repeated; // a reader goes through it several times
} Term;

typedef struct {
    const Graph *graph;
    Term *items;
    size_t count;
    ValueId *roots; // by value: the one whose memory it is
    bool *fuses;    // by node
    Pool pool;
} Terms;

// The graph's values have concrete types. Free the terms whatever the result.
Status terms_create(Terms *terms, const Graph *graph, Kept kept);
void terms_free(Terms *terms);

static inline bool term_is_value(const Terms *terms, TermId id) {
    return id < terms->graph->value_count;
}

// Whether a reduction is of rows that a fusion can hold.
bool term_reduces_held_rows(const Terms *terms, const Term *term);
