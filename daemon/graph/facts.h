// What is known of some of a value's elements without its data, and how ops pass that on.
//
// Floats that come from data are taken to be *ordinary*, below 1e30 in size, unless they are NaN or
// infinite. A fact says which of those may stand in its place.
#pragma once

#include "daemon/graph/operator.h"

typedef struct {
    double low;
    double high;
} Range;

typedef enum { CERTAIN, OR_NAN, OR_NOT_FINITE } Doubt;

typedef struct {
    Range range;
    Range past_end; // of a position: itself less the call's own length
    Doubt doubt;
    bool has_nan; // as 0 / 0 does, whatever the data
} Fact;

Fact fact_unknown(Datatype datatype);
Fact fact_between(double low, double high);
Fact fact_of_literal(const Graph *graph, ValueId id);
// What holds for the elements of both.
Fact fact_union(Fact a, Fact b);
// Of the products of two, or of a sum of such products.
Fact fact_of_products(Fact a, Fact b, Datatype datatype);

// Of an elementwise node's output, from those of its inputs. `call` describes the node.
Fact fact_after(const Call *call, const Fact *inputs, Datatype datatype);

static inline bool fact_is_point(Fact fact) {
    return fact.range.low == fact.range.high;
}

static inline bool fact_is_zero(Fact fact) {
    return fact_is_point(fact) && fact.range.low == 0;
}
