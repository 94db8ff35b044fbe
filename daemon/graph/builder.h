// Emits nodes into a graph whose values have types, as expressions.
//
//     Builder b = {graph, node->origin};
//     ValueId total = build(&b, "sum", ON(binary(&b, "mul", x, y)), WITH({"keepdim", true}));
//     return b.status;
//
// After a failure every function does nothing and returns NO_VALUE, so only the end is checked. A
// dimension may be a symbol: what is emitted then need only have the right types.
#pragma once

#include "daemon/graph/operator.h"

typedef struct {
    Graph *graph;
    const char *origin;
    Status status; // the first failure
} Builder;

// A parameter's value, by name.
typedef struct {
    const char *name;
    double number;
    const Shape *shape;
    Dimensions dimensions;
} Keyword;

typedef struct {
    size_t count;
    ValueId items[MAX_INPUTS];
} Arguments;

#define ON(...) ((Arguments){COUNT_OF(((ValueId[]){__VA_ARGS__})), {__VA_ARGS__}})
#define WITH(...) ((const Keyword[]){__VA_ARGS__, {NULL}})

// These return the op's first output. `keywords` may be NULL.
ValueId build(Builder *builder, const char *op, Arguments arguments, const Keyword *keywords);
ValueId unary(Builder *builder, const char *op, ValueId x);
ValueId binary(Builder *builder, const char *op, ValueId a, ValueId b);
ValueId where(Builder *builder, ValueId condition, ValueId a, ValueId b);
// Keeps the dimensions whose bits are set, with a length of 1. For no bits it is x.
ValueId reduce(Builder *builder, const char *op, ValueId x, unsigned dimensions);
// The node's operator and attributes, on other inputs. `outputs` gets all of them.
void build_again(Builder *builder, const Node *node, const ValueId *inputs, ValueId *outputs);

// A scalar of a float type.
ValueId constant(Builder *builder, double value, Datatype datatype);

// These return x if it is as wanted already.
ValueId cast(Builder *builder, ValueId x, Datatype datatype);
// FP32 for a half type. It takes an absent x.
ValueId widen(Builder *builder, ValueId x);
ValueId view(Builder *builder, ValueId x, Shape shape);
ValueId expand(Builder *builder, ValueId x, Shape shape);
// Undoes a broadcast from that shape, by adding up what was repeated.
ValueId sum_to(Builder *builder, ValueId x, Shape shape);

// The shape as a parameter, in which a dimension of which nothing is known must not read as -1.
Shape pattern_for(const Builder *builder, Shape shape);

// By value, since the graph's arrays move as it grows.
static inline Shape shape_of(const Builder *builder, ValueId x) {
    return graph_type(builder->graph, x)->shape;
}

static inline Datatype datatype_of(const Builder *builder, ValueId x) {
    return graph_type(builder->graph, x)->datatype;
}

// The value of one of the call's parameters that is a number.
double parameter_named(const Call *call, const char *name);
