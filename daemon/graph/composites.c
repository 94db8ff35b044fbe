#include "daemon/graph/composites.h"

#include "daemon/graph/builder.h"
#include "daemon/graph/primitives.h"
#include "daemon/graph/row_rules.h"
#include "kernels/ops/norm.h"
#include "kernels/ops/reduction.h"

#include <string.h>

// It is given half types as FP32, and NO_VALUE for what is absent. Its result is cast back.
typedef ValueId Composite(Builder *b, const Call *call, const ValueId *in);

static ValueId number(Builder *b, const Call *call, double value) {
    return constant(b, value, datatype_computed(call->inputs[0].datatype));
}

static ValueId centered(Builder *b, ValueId x, unsigned dimensions) {
    return binary(b, "sub", x, reduce(b, "mean", x, dimensions));
}

static ValueId var(Builder *b, const Call *call, const ValueId *in) {
    const unsigned dimensions = reduced_dimensions(call);
    const double freedom = (double)reduced_count(call) - parameter_named(call, "correction");
    const ValueId squares =
        reduce(b, "sum", unary(b, "square", centered(b, in[0], dimensions)), dimensions);
    return binary(b, "div", squares, number(b, call, fmax(freedom, 0)));
}

static ValueId logsumexp(Builder *b, const Call *call, const ValueId *in) {
    const unsigned dimensions = reduced_dimensions(call);
    ValueId shift = number(b, call, 0);
    if (reduced_count(call) > 0) {
        const ValueId peak = reduce(b, "amax", unary(b, "detach", in[0]), dimensions);
        const ValueId size = unary(b, "abs", peak);
        shift = where(b, binary(b, "lt", size, number(b, call, INFINITY)), peak, shift);
    }
    const ValueId terms = unary(b, "exp", binary(b, "sub", in[0], shift));
    return binary(b, "add", unary(b, "log", reduce(b, "sum", terms, dimensions)), shift);
}

enum { X, WEIGHT, BIAS };

static unsigned normalized_dimensions(const Call *call) {
    return ~0U << (call->inputs[X].shape.rank - normalized_rank(call));
}

static ValueId rms_norm(Builder *b, const Call *call, const ValueId *in) {
    double eps = parameter_named(call, "eps");
    if (isinf(eps)) eps = call->inputs[X].datatype == DATATYPE_FP64 ? DBL_EPSILON : FLT_EPSILON;
    const ValueId power = reduce(b, "mean", unary(b, "square", in[X]), normalized_dimensions(call));
    const ValueId y =
        binary(b, "mul", in[X], unary(b, "rsqrt", binary(b, "add", power, number(b, call, eps))));
    return in[WEIGHT] == NO_VALUE ? y : binary(b, "mul", y, in[WEIGHT]);
}

static ValueId layer_norm(Builder *b, const Call *call, const ValueId *in) {
    const ValueId x = centered(b, in[X], normalized_dimensions(call));
    const ValueId y = rms_norm(b, call, (ValueId[]){x, in[WEIGHT]});
    return in[BIAS] == NO_VALUE ? y : binary(b, "add", y, in[BIAS]);
}

static ValueId batch_norm(Builder *b, const Call *call, const ValueId *in) {
    enum { MEAN = 1, VARIANCE, SCALE, SHIFT };
    Shape channels = call->inputs[X].shape;
    for (int i = 0; i < channels.rank; i++)
        if (i != 1) channels.dims[i] = 1;
    const ValueId variance = binary(b, "add", unary(b, "detach", in[VARIANCE]),
                                    number(b, call, parameter_named(call, "eps")));
    ValueId factor = unary(b, "rsqrt", variance);
    if (in[SCALE] != NO_VALUE) factor = binary(b, "mul", factor, in[SCALE]);
    const ValueId x = binary(b, "sub", in[X], view(b, unary(b, "detach", in[MEAN]), channels));
    const ValueId y = binary(b, "mul", x, view(b, factor, channels));
    return in[SHIFT] == NO_VALUE ? y : binary(b, "add", y, view(b, in[SHIFT], channels));
}

enum { QUERY, KEY, VALUE, MASK };

static size_t sequence_length(const Call *call, int input) {
    const Shape *shape = &call->inputs[input].shape;
    return shape->dims[shape->rank - 2];
}

static ValueId positions(Builder *b, size_t length, Shape shape) {
    const double end = dim_is_known(length) ? (double)length : 1;
    return view(b, build(b, "arange", (Arguments){0}, WITH({"end", end})), shape);
}

static ValueId masked_scores(Builder *b, const Call *call, const ValueId *in) {
    const Shape *query = &call->inputs[QUERY].shape;
    double scale = parameter_named(call, "scale");
    if (isinf(scale)) scale = 1 / sqrt((double)max_size(query->dims[query->rank - 1], 1));
    const ValueId scaled = build(b, "scale", ON(in[QUERY]), WITH({"factor", scale}));
    ValueId scores = build(b, "matmul", ON(scaled, in[KEY]), WITH({"transpose_b", true}));
    if (datatype_of(b, in[MASK]) == DATATYPE_BOOL)
        scores = where(b, in[MASK], scores, number(b, call, -(double)INFINITY));
    else if (in[MASK] != NO_VALUE)
        scores = binary(b, "add", scores, cast(b, in[MASK], datatype_of(b, scores)));
    if (parameter_named(call, "is_causal") == 0) return scores;
    const size_t rows = sequence_length(call, QUERY);
    const size_t columns = sequence_length(call, KEY);
    const ValueId row = positions(b, rows, (Shape){2, {rows, 1}});
    const ValueId is_seen = binary(b, "ge", row, positions(b, columns, shape_vector(columns)));
    return where(b, is_seen, scores, number(b, call, -(double)INFINITY));
}

// A query whose mask hides every key gives zeros, and not softmax's NaN.
static ValueId attention(Builder *b, const Call *call, const ValueId *in) {
    const ValueId scores = masked_scores(b, call, in);
    if (in[MASK] == NO_VALUE || sequence_length(call, KEY) == 0)
        return binary(b, "matmul", unary(b, "softmax", scores), in[VALUE]);
    const ValueId peak =
        build(b, "amax", ON(scores), WITH({"dim", .dimensions = {1, {-1}}}, {"keepdim", true}));
    const ValueId is_blind = binary(b, "eq", peak, number(b, call, -(double)INFINITY));
    const ValueId zero = number(b, call, 0);
    const ValueId weights = unary(b, "softmax", where(b, is_blind, zero, scores));
    return where(b, is_blind, zero, binary(b, "matmul", weights, in[VALUE]));
}

static ValueId dropout(Builder *b, const Call *call, const ValueId *in) {
    enum { GENERATOR = 1 };
    if (parameter_named(call, "training") == 0) return in[X];
    const double p = parameter_named(call, "p");
    const Shape shape = pattern_for(b, shape_of(b, in[X]));
    const ValueId drawn = build(b, "uniform", ON(in[GENERATOR]), WITH({"shape", .shape = &shape}));
    const ValueId is_kept = binary(b, "ge", drawn, constant(b, p, DATATYPE_FP32));
    const ValueId factor = number(b, call, p < 1 ? 1 / (1 - p) : 0);
    return binary(b, "mul", in[X], where(b, is_kept, factor, number(b, call, 0)));
}

static Composite *composite_for(const Op *op) {
    static const struct {
        const char *op;
        Composite *composite;
    } table[] = {{"attention", attention},
                 {"batch_norm", batch_norm},
                 {"dropout", dropout},
                 {"layer_norm", layer_norm},
                 {"logsumexp", logsumexp},
                 {"rms_norm", rms_norm},
                 {"var", var}};
    for (size_t i = 0; i < COUNT_OF(table); i++)
        if (strcmp(table[i].op, op->name) == 0) return table[i].composite;
    return NULL;
}

Status lower_composite(Graph *graph, const Node *node) {
    Call call;
    TRY(row_call(&call, graph, node, NULL));
    Composite *composite = composite_for(call.op);
    if (!composite) return fail(STATUS_INTERNAL, "%s has no kernel and no parts", call.op->name);
    Builder b = {graph, node->origin};
    ValueId in[MAX_INPUTS];
    for (size_t i = 0; i < MAX_INPUTS; i++)
        in[i] = tensor_is_present(&call.inputs[i]) ? widen(&b, node->inputs[i]) : NO_VALUE;
    const ValueId result = cast(&b, composite(&b, &call, in), call.outputs[0].datatype);
    TRY(b.status);
    return emit_alias(graph, node->origin, result, node->outputs[0]);
}
