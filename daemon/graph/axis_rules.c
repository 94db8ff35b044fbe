#include "daemon/graph/axis_rules.h"

#include "daemon/graph/builder.h"
#include "daemon/graph/row_rules.h"
#include "kernels/ops/norm.h"
#include "kernels/ops/reduction.h"

#include <string.h>

static int dim_of(const Call *call) {
    const int dim = (int)parameter_named(call, "dim");
    return dim < 0 ? dim + call->inputs[0].shape.rank : dim;
}

static int count_below(unsigned bits, int axis) {
    return __builtin_popcount(bits & ((1U << axis) - 1));
}

// As broadcasting lines shapes up. A loss that is reduced has no dimension to put it at.
static int from_the_end(const InputAxis *from) {
    return from->axis + from->output_rank - from->rank;
}

static int beside_dim(const InputAxis *from) {
    return from->axis == dim_of(from->call) ? NO_AXIS : from->axis;
}

static int after_reducing(const InputAxis *from, unsigned reduced) {
    if (reduced >> from->axis & 1) return NO_AXIS;
    return from->axis - (from->output_rank == from->rank ? 0 : count_below(reduced, from->axis));
}

static int place_reduction(const InputAxis *from) {
    return after_reducing(from, reduced_dimensions(from->call));
}

static int place_peak(const InputAxis *from) {
    return after_reducing(from, 1U << dim_of(from->call));
}

static int place_norm(const InputAxis *from) {
    return from->axis < from->rank - normalized_rank(from->call) ? from->axis : NO_AXIS;
}

// The second input has an element for each position along dimension 1.
static int place_channels(const InputAxis *from) {
    if (from->input == 0) return from->axis;
    return from->rank == 1 ? 1 : NO_AXIS;
}

static int place_digitize(const InputAxis *from) {
    if (from->input == 0) return from->axis;
    return from->axis < from->rank - 1 ? from->output_rank - 1 : NO_AXIS;
}

static int place_class_loss(const InputAxis *from) {
    enum { WEIGHT = 2 };
    if (from->input == WEIGHT) return NO_AXIS;
    const bool has_classes = from->rank == from->call->inputs[0].shape.rank;
    return has_classes ? after_reducing(from, 1U << 1) : from->axis;
}

static int place_linear(const InputAxis *from) {
    if (from->input == 0) return from->axis < from->rank - 1 ? from->axis : NO_AXIS;
    return from->axis == 0 ? from->output_rank - 1 : NO_AXIS;
}

static int place_pool(const InputAxis *from) {
    return from->axis < from->rank - 2 ? from->axis : NO_AXIS;
}

static int place_conv2d(const InputAxis *from) {
    return from->input == 0 && from->axis < from->rank - 3 ? from->axis : NO_AXIS;
}

static int place_matmul(const InputAxis *from) {
    const Call *call = from->call;
    const bool is_a = from->input == 0;
    const int kept_by_b = call->inputs[1].shape.rank > 1;
    const int batch_rank = from->output_rank - (call->inputs[0].shape.rank > 1) - kept_by_b;
    if (from->rank == 1) return NO_AXIS;
    if (from->axis < from->rank - 2) return from->axis + batch_rank - (from->rank - 2);
    const bool is_transposed = parameter_named(call, is_a ? "transpose_a" : "transpose_b") != 0;
    const int depth = from->rank - (is_a != is_transposed ? 1 : 2);
    return from->axis == depth ? NO_AXIS : from->output_rank - 1 - (is_a ? kept_by_b : 0);
}

static int place_attention(const InputAxis *from) {
    enum { QUERY, KEY, VALUE, MASK };
    const int later = from->rank - 1 - from->axis;
    const bool is_of_queries = later == 1 && (from->input == QUERY || from->input == MASK);
    const bool is_kept = later > 1 || (later == 0 && from->input == VALUE) ||
                         (is_of_queries && parameter_named(from->call, "is_causal") == 0);
    return is_kept ? from_the_end(from) : NO_AXIS;
}

static int place_embedding(const InputAxis *from) {
    if (from->input == 0) return from->axis;
    return from->axis == 1 ? from->output_rank - 1 : NO_AXIS;
}

enum { TABLE, INDEX, SOURCE };

static int place_gather(const InputAxis *from) {
    return from->input == INDEX ? from->axis : beside_dim(from);
}

static int place_index_select(const InputAxis *from) {
    const int dim = dim_of(from->call);
    if (from->input == INDEX) return dim + from->axis;
    return from->axis > dim ? from_the_end(from) : beside_dim(from);
}

static int place_index_copy(const InputAxis *from) {
    const int dim = dim_of(from->call);
    if (from->input == INDEX) return NO_AXIS;
    if (from->axis < dim) return from->axis;
    return from_the_end(from) > dim ? from_the_end(from) : NO_AXIS;
}

static int place_permute(const InputAxis *from) {
    int axis = 0;
    while (op_dimension_at(from->call, axis, from->rank) != from->axis) axis++;
    return axis;
}

// A dimension that it names would go whenever its length is 1.
static int place_squeeze(const InputAxis *from) {
    const Call *call = from->call;
    const unsigned named =
        isinf(parameter_named(call, "dim")) ? ~0U : op_dimension_bits(call, from->rank);
    if (named >> from->axis & 1) return NO_AXIS;
    int axis = from->axis;
    for (int i = 0; i < from->axis; i++)
        axis -= (named >> i & 1) && dim_resolve(call->symbols, call->inputs[0].shape.dims[i]) == 1;
    return axis;
}

static int place_unsqueeze(const InputAxis *from) {
    const unsigned added = op_dimension_bits(from->call, from->output_rank);
    int axis = 0;
    while ((added >> axis & 1) || axis - count_below(added, axis) < from->axis) axis++;
    return axis;
}

static int place_expand(const InputAxis *from) {
    const int axis = from_the_end(from);
    return from->call->pattern.dims[axis] == FREE_DIMENSION ? axis : NO_AXIS;
}

// The -1 has to begin where the dimension does.
static int place_reshape(const InputAxis *from) {
    const Call *call = from->call;
    Shape before = call->inputs[0].shape;
    Shape fixed = call->pattern;
    before.rank = from->axis;
    fixed.rank = 0;
    while (fixed.rank < call->pattern.rank && fixed.dims[fixed.rank] != FREE_DIMENSION)
        fixed.rank++;
    const size_t count = shape_product(call->symbols, &before);
    return dims_unify(call->symbols, count, shape_count(&fixed)) ? fixed.rank : NO_AXIS;
}

#define OPS(...) ((const char *const[]){__VA_ARGS__, NULL})
#define ALL_INPUTS (~0U)

static const AxisRule rules[] = {
    {OPS("abs", "add", "cast", "clamp", "cos", "detach", "div", "erf", "exp", "expm1", "floor",
         "log", "log1p", "maximum", "minimum", "mul", "neg", "pow", "rsqrt", "scale", "sign", "sin",
         "sqrt", "square", "sub", "eq", "ge", "gt", "isnan", "le", "logical_and", "logical_not",
         "logical_or", "lt", "ne", "where"),
     from_the_end, ALL_INPUTS},
    // ONNX's, for integers.
    {OPS("bitwise_and", "bitwise_or", "bitwise_xor", "position", "quotient", "shift_left",
         "shift_right", "wrapping_cast"),
     from_the_end, ALL_INPUTS},
    {OPS("celu", "elu", "gelu", "hardshrink", "hardsigmoid", "hardswish", "hardtanh", "leaky_relu",
         "logsigmoid", "mish", "relu", "relu6", "selu", "sigmoid", "silu", "softplus", "softshrink",
         "softsign", "tanh", "tanhshrink", "threshold", "ppo_loss"),
     from_the_end},
    // Only their weights broadcast.
    {OPS("binary_cross_entropy", "binary_cross_entropy_with_logits", "hinge_loss", "huber_loss",
         "kl_div", "l1_loss", "mse_loss", "poisson_nll_loss", "smooth_l1_loss", "soft_margin_loss",
         "squared_hinge_loss"),
     from_the_end, ALL_INPUTS << 2},
    {OPS("concat", "cumsum", "glu", "log_softmax", "scatter_add", "slice", "softmax", "topk"),
     beside_dim},
    {OPS("amax", "amin", "logsumexp", "mean", "sum", "var"), place_reduction},
    {OPS("argmax", "argmin"), place_peak},
    {OPS("layer_norm", "rms_norm"), place_norm},
    {OPS("prelu", "soft_exponential"), place_channels, 1U << 1},
    {OPS("digitize"), place_digitize},
    {OPS("cross_entropy", "nll_loss"), place_class_loss},
    {OPS("linear"), place_linear},
    {OPS("conv2d"), place_conv2d},
    {OPS("avg_pool2d", "max_pool2d"), place_pool},
    {OPS("batch_norm"), place_channels},
    {OPS("matmul"), place_matmul, ALL_INPUTS},
    {OPS("attention"), place_attention, ALL_INPUTS},
    {OPS("embedding"), place_embedding},
    {OPS("gather"), place_gather},
    {OPS("index_select"), place_index_select},
    {OPS("index_copy"), place_index_copy},
    {OPS("permute"), place_permute},
    {OPS("squeeze"), place_squeeze},
    {OPS("unsqueeze"), place_unsqueeze},
    {OPS("expand"), place_expand},
    {OPS("reshape"), place_reshape, .regroups = true},
};

const AxisRule *axis_rule_for(const Operator *op) {
    for (const AxisRule *rule = rules; rule < rules + COUNT_OF(rules); rule++)
        for (const char *const *name = rule->ops; *name; name++)
            if (strcmp(*name, op->name) == 0) return rule;
    return NULL;
}

bool node_selection(const Graph *graph, const Node *node, Selection *selection) {
    const bool is_embedding = node_is(node, "embedding");
    if (!is_embedding && !node_is(node, "index_select")) return false;
    Call call;
    row_describe(&call, graph, node, NULL);
    *selection =
        (Selection){node->inputs[is_embedding], node->inputs[!is_embedding],
                    call.inputs[is_embedding].shape.dims[is_embedding ? 0 : dim_of(&call)]};
    return true;
}

Cut slice_cut(const Graph *graph, const Node *node) {
    Call call;
    row_describe(&call, graph, node, NULL);
    const int axis = dim_of(&call);
    const double length = (double)call.inputs[0].shape.dims[axis];
    const double start = parameter_named(&call, "start");
    return (Cut){axis, (size_t)(start < 0 ? fmax(start + length, 0) : fmin(start, length)),
                 (size_t)parameter_named(&call, "step")};
}
