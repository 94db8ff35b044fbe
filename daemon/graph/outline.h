// A graph for any number of rows, and perhaps any length.
//
// Specializing leaves only numbers, and a model may compute anything from its inputs' shapes. So
// the graph is specialized at two sample sizes, which must give the same nodes, and each dimension
// is read as a number times powers of the rows and the length. Proofs are about that outline. They
// hold for a real size once its own graph has been found to be the outline's.
#pragma once

#include "daemon/graph/simplify.h"
#include "daemon/graph/specialize.h"

typedef struct {
    size_t rows;
    size_t length;
} Sizes;

// An input whose dimension 0 is the rows.
typedef struct {
    size_t input;
    int length_axis; // 0 if it has none
} JoinedInput;

// A way of calling a graph, but for the sizes.
typedef struct {
    const Graph *source;
    const InputSpec *inputs;
    size_t input_count;
    const JoinedInput *joined;
    size_t joined_count;
    Kept outputs;
} Subject;

// factor * rows^rows * length^length
typedef struct {
    size_t factor;
    int rows;
    int length;
} Monomial;

typedef struct {
    uint8_t rows;
    uint8_t length;
} Powers;

// Zero is an empty one. It borrows the subject's source, and copies the rest.
typedef struct {
    Subject subject;
    Sizes sample;
    Graph graph;                // at that size, with only the nodes that the outputs need
    Powers (*powers)[MAX_RANK]; // by value
    uint64_t *labels;           // by value: a hash of how it is made, apart from inputs and shapes
} Outline;

// The samples are four different primes. Free the outline whatever the result.
Status outline_create(Outline *outline, const Subject *subject, const Sizes samples[2]);
size_t outline_bytes(const Outline *outline);
void outline_free(Outline *outline);

// Free the graph whatever the result.
Status subject_specialize(const Subject *subject, Sizes sizes, Graph *graph);

// Checks that `graph`, the subject at those sizes, gives what the outline would. Then replaces each
// of `values`, which are the outline's, by one of the graph's that has the same elements.
Status outline_match(const Outline *outline, Sizes sizes, const Graph *graph, ValueId *values,
                     size_t count);

Monomial outline_dimension(const Outline *outline, ValueId id, int axis);

static inline bool monomial_equal(Monomial a, Monomial b) {
    return a.factor == b.factor && a.rows == b.rows && a.length == b.length;
}

static inline bool monomial_is_fixed(Monomial extent) {
    return extent.rows == 0 && extent.length == 0;
}
