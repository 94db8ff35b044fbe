// A value's *twin* is the value with its dimension 1 moved to the end. A node that is converted
// writes its output's twin, and the output itself is permuted from that, in case anything reads it.
#include "daemon/graph/channels_last.h"

#include "daemon/graph/builder.h"
#include "daemon/graph/image_nodes.h"
#include "daemon/graph/primitives.h"
#include "daemon/graph/row_rules.h"
#include "kernels/ops/reduction.h"
#include "kernels/ops/sliding.h"

#include <stdlib.h>

enum { LEAST_RANK = 3, IMAGES_RANK = 4 };

// By value of the source.
typedef struct {
    ValueId twin;      // NO_VALUE until there is one
    bool is_converted; // the value comes from its twin, and not the other way round
    ValueId
        rectified; // a converted ReLU's result, which its gradient can read in the value's place
} Fate;

typedef struct {
    Builder builder;
    Fate *fates;
    ValueId *inputs; // room for those of the widest node
    bool is_host;
} Pass;

// Where a dimension lies in the twin.
static int moved(int dimension, int rank) {
    if (dimension == 0) return 0;
    return dimension == 1 ? rank - 1 : dimension - 1;
}

static Shape twin_shape(const Shape *shape) {
    Shape twin = *shape;
    for (int i = 0; i < shape->rank; i++) twin.dims[moved(i, shape->rank)] = shape->dims[i];
    return twin;
}

// A view, if only dimensions of length 1 change places.
static ValueId permuted(Builder *b, ValueId x, const int *order) {
    const Shape shape = shape_of(b, x);
    Shape result = shape;
    Dimensions dims = {shape.rank};
    bool moves = false;
    for (int i = 0, latest = 0; i < shape.rank; i++) {
        dims.items[i] = order[i];
        result.dims[i] = shape.dims[order[i]];
        if (result.dims[i] == 1) continue;
        moves |= order[i] < latest;
        latest = order[i];
    }
    return moves ? build(b, "permute", ON(x), WITH({"dims", .dimensions = dims}))
                 : view(b, x, result);
}

static void check(Pass *pass, Status status) {
    if (pass->builder.status == STATUS_OK) pass->builder.status = status;
}

static bool is_well(const Pass *pass) {
    return pass->builder.status == STATUS_OK;
}

static ValueId new_value(Pass *pass, ValueId like, Shape shape) {
    Graph *graph = pass->builder.graph;
    const Value old = graph->values[like];
    ValueId id = NO_VALUE;
    check(pass, graph_add_typed_value(graph, old.name, (ValueType){old.type.datatype, shape}, &id));
    return id;
}

static ValueId new_twin(Pass *pass, ValueId id) {
    return new_value(pass, id, twin_shape(&graph_type(pass->builder.graph, id)->shape));
}

// Makes a value of the source a view of a new one.
static void define(Pass *pass, ValueId id, ValueId made) {
    if (is_well(pass)) check(pass, emit_alias(pass->builder.graph, pass->builder.origin, made, id));
}

static ValueId channels_first(Pass *pass, ValueId twin) {
    const int rank = shape_of(&pass->builder, twin).rank;
    int order[MAX_RANK] = {0};
    for (int i = 0; i < rank; i++) order[i] = moved(i, rank);
    return permuted(&pass->builder, twin, order);
}

static ValueId channels_last(Pass *pass, ValueId x) {
    const int rank = shape_of(&pass->builder, x).rank;
    int order[MAX_RANK] = {0};
    for (int i = 0; i < rank; i++) order[moved(i, rank)] = i;
    return permuted(&pass->builder, x, order);
}

// NOLINTBEGIN(clang-analyzer-security.ArrayBound): every value has a fate, and `inputs` has room
static void define_by_twin(Pass *pass, ValueId id, ValueId twin) {
    pass->fates[id].twin = twin;
    pass->fates[id].is_converted = true;
    define(pass, id, channels_first(pass, twin));
}

static ValueId twin_of(Pass *pass, ValueId id) {
    if (!graph_has(pass->builder.graph, id)) return NO_VALUE;
    if (pass->fates[id].twin == NO_VALUE) pass->fates[id].twin = channels_last(pass, id);
    return pass->fates[id].twin;
}

static bool is_converted(const Pass *pass, ValueId id) {
    return id != NO_VALUE && pass->fates[id].is_converted;
}

// The twin of an input once it has been broadcast to that rank.
static ValueId operand_for(Pass *pass, ValueId id, int rank) {
    const Shape own = shape_of(&pass->builder, id);
    if (shape_count(&own) == 1 && !is_converted(pass, id)) return id;
    if (own.rank == rank) return twin_of(pass, id);
    Shape whole = {rank};
    for (int i = 0, at = own.rank - rank; i < rank; i++, at++)
        whole.dims[i] = at < 0 ? 1 : own.dims[at];
    return channels_last(pass, view(&pass->builder, id, whole));
}

// The node again, on twins.
static void convert(Pass *pass, Node node) {
    const ValueId output = node.outputs[0];
    const int rank = shape_of(&pass->builder, output).rank;
    for (size_t i = 0; i < node.input_count; i++) {
        const bool is_rectified = i == 0 && node_is(&node, "relu_grad") &&
                                  pass->fates[node.inputs[0]].rectified != NO_VALUE;
        pass->inputs[i] = operand_for(
            pass, is_rectified ? pass->fates[node.inputs[0]].rectified : node.inputs[i], rank);
    }
    if (node_is(&node, "relu")) pass->fates[node.inputs[0]].rectified = output;
    const ValueId twin = new_twin(pass, output);
    node.inputs = pass->inputs;
    node.outputs = &twin;
    if (is_well(pass)) check(pass, graph_add_node(pass->builder.graph, &node));
    define_by_twin(pass, output, twin);
}
// NOLINTEND(clang-analyzer-security.ArrayBound)

// For an op whose first parameter is `dim`.
static void convert_along(Pass *pass, Node node, const Call *call) {
    Attribute attributes[MAX_PARAMETERS];
    size_t count = 1;
    attribute_set(attributes, 0, PARAMETER_INTEGER,
                  moved(op_checked_dimension(call, 0), call->inputs[0].shape.rank));
    for (size_t i = 0; i < node.attribute_count; i++)
        if (node.attributes[i].parameter != 0) attributes[count++] = node.attributes[i];
    node.attributes = attributes;
    node.attribute_count = count;
    convert(pass, node);
}

static void convert_reduction(Pass *pass, const Node *node, const Call *call) {
    const int rank = call->inputs[0].shape.rank;
    unsigned dimensions = 0;
    for (int i = 0; i < rank; i++)
        dimensions |= (reduced_dimensions(call) >> i & 1) << moved(i, rank);
    const ValueId twin =
        reduce(&pass->builder, node->op->name, twin_of(pass, node->inputs[0]), dimensions);
    if (call->outputs[0].shape.rank == rank)
        define_by_twin(pass, node->outputs[0], twin);
    else
        define(pass, node->outputs[0], channels_first(pass, twin));
}

static void convert_permute(Pass *pass, const Node *node, const Call *call) {
    const int rank = call->inputs[0].shape.rank;
    int order[MAX_RANK] = {0};
    for (int i = 0; i < rank; i++) order[i] = moved(op_dimension_at(call, i, rank), rank);
    define(pass, node->outputs[0], permuted(&pass->builder, twin_of(pass, node->inputs[0]), order));
}

static void convert_pooling(Pass *pass, Node node, const Call *call) {
    const Pooling pooling = pooling_of(call);
    const ValueId output = node.outputs[0];
    const ValueId inputs[POOLING_INPUTS] = {
        twin_of(pass, node.inputs[0]), call->backward ? twin_of(pass, node.inputs[1]) : NO_VALUE};
    const ValueId twin = new_twin(pass, output);
    node.inputs = inputs;
    node.outputs = &twin;
    if (is_well(pass)) check(pass, add_pooling(pass->builder.graph, node, &pooling));
    define_by_twin(pass, output, twin);
}

enum { X, WEIGHT, BIAS, UPSTREAM };

// Computes `output` of conv2d or of its gradient.
static void convolve(Pass *pass, Node node, const Call *call, ConvolutionGoal goal,
                     ValueId output) {
    Builder *b = &pass->builder;
    const Convolution convolution = convolution_of(call, goal);
    const WeightLayout layout = convolution_weight_layout(&convolution, pass->is_host);
    const WeightLayout inverse = weight_layout_inverse(layout);
    ValueId inputs[CONVOLUTION_INPUTS] = {NO_VALUE, NO_VALUE, NO_VALUE, NO_VALUE, NO_VALUE};
    if (goal != CONVOLVE_FOR_X) inputs[CONVOLUTION_X] = twin_of(pass, node.inputs[X]);
    if (goal != CONVOLVE_FOR_WEIGHT)
        inputs[CONVOLUTION_WEIGHT] =
            permuted(b, view(b, node.inputs[WEIGHT], layout.view), layout.order);
    if (goal == CONVOLVE_FOR_Y)
        inputs[CONVOLUTION_BIAS] = node.inputs[BIAS];
    else
        inputs[CONVOLUTION_Y] = twin_of(pass, node.inputs[UPSTREAM]);
    const ValueId result = goal == CONVOLVE_FOR_WEIGHT ? new_value(pass, output, inverse.view)
                                                       : new_twin(pass, output);
    node.inputs = inputs;
    node.outputs = &result;
    if (is_well(pass)) check(pass, add_convolution(b->graph, node, &convolution));
    if (goal == CONVOLVE_FOR_WEIGHT)
        define(pass, output, permuted(b, result, inverse.order));
    else
        define_by_twin(pass, output, result);
}

static void convert_convolution(Pass *pass, const Node *node, const Call *call) {
    const Graph *graph = pass->builder.graph;
    const ValueId *outputs = node->outputs;
    if (!call->backward) {
        convolve(pass, *node, call, CONVOLVE_FOR_Y, outputs[0]);
        return;
    }
    if (graph_has(graph, outputs[X])) convolve(pass, *node, call, CONVOLVE_FOR_X, outputs[X]);
    if (graph_has(graph, outputs[WEIGHT]))
        convolve(pass, *node, call, CONVOLVE_FOR_WEIGHT, outputs[WEIGHT]);
    if (graph_has(graph, outputs[BIAS]))
        define(pass, outputs[BIAS],
               reduce(&pass->builder, "sum", twin_of(pass, node->inputs[UPSTREAM]),
                      (1U << (IMAGES_RANK - 1)) - 1));
}

static bool has_converted_input(const Pass *pass, const Node *node, int rank) {
    for (const ValueId *id = node->inputs; id < node->inputs + node->input_count; id++)
        if (is_converted(pass, *id) && shape_of(&pass->builder, *id).rank == rank) return true;
    return false;
}

// A view that only regroups the dimensions after the channels is one of the twin too.
static bool convert_view(Pass *pass, const Node *node) {
    const Shape from = shape_of(&pass->builder, node->inputs[0]);
    const Shape to = shape_of(&pass->builder, node->outputs[0]);
    if (!is_converted(pass, node->inputs[0]) || to.rank < LEAST_RANK ||
        to.dims[0] != from.dims[0] || to.dims[1] != from.dims[1])
        return false;
    define_by_twin(pass, node->outputs[0],
                   view(&pass->builder, twin_of(pass, node->inputs[0]), twin_shape(&to)));
    return true;
}

// A cast to integers may have to say which element does not fit.
static bool is_elementwise(const Call *call) {
    const Op *row = call->op;
    if (strcmp(row->name, "cast") == 0) return !datatype_is_integer(call->outputs[0].datatype);
    return row->is_elementwise && !row->is_loss && strcmp(row->name, "expand") != 0;
}

// For a node that follows a convolution, and has one output.
static bool convert_follower(Pass *pass, const Node *node, const Call *call) {
    const int rank = shape_of(&pass->builder, node->outputs[0]).rank;
    const bool follows = has_converted_input(pass, node, rank);
    if (node_is(node, "sum") || node_is(node, "mean") || node_is(node, "amax") ||
        node_is(node, "amin")) {
        if (!is_converted(pass, node->inputs[0])) return false;
        convert_reduction(pass, node, call);
    } else if (follows && node_is(node, "permute")) {
        convert_permute(pass, node, call);
    } else if (follows && rank == IMAGES_RANK && op_is_pooling(call->op)) {
        convert_pooling(pass, *node, call);
    } else if (follows && (node_is(node, "concat") || node_is(node, "slice"))) {
        convert_along(pass, *node, call);
    } else if (follows && is_elementwise(call)) {
        convert(pass, *node);
    } else {
        return false;
    }
    return true;
}

static bool try_to_convert(Pass *pass, const Node *node) {
    const Graph *graph = pass->builder.graph;
    if (node_is_view(graph, node)) return convert_view(pass, node);
    Call call;
    if (!node->op->row || row_call(&call, graph, node, NULL) != STATUS_OK ||
        tensor_count(call.inputs) == 0 || tensor_count(call.outputs) == 0)
        return false;
    if (!op_is_convolution(call.op))
        return node->output_count == 1 && graph_has(graph, node->outputs[0]) &&
               convert_follower(pass, node, &call);
    if (call.inputs[X].shape.rank != IMAGES_RANK) return false;
    convert_convolution(pass, node, &call);
    return true;
}

bool graph_has_convolution(const Graph *graph) {
    for (const Node *node = graph->nodes; node < graph->nodes + graph->node_count; node++)
        if (node->op->row && op_is_convolution(node->op->row)) return true;
    return false;
}

static Status run(Pass *pass, const Graph *source) {
    if (!pass->fates || !pass->inputs) return fail_out_of_host_memory();
    for (ValueId id = 0; id < source->value_count; id++)
        pass->fates[id] = (Fate){NO_VALUE, false, NO_VALUE};
    for (const Node *node = source->nodes; node < source->nodes + source->node_count; node++) {
        pass->builder.origin = node->origin;
        if (!try_to_convert(pass, node)) TRY(graph_add_node(pass->builder.graph, node));
        TRY(pass->builder.status);
    }
    return STATUS_OK;
}

Status graph_put_channels_last(Graph *graph, const Graph *source, bool is_host) {
    TRY(graph_copy_values(graph, source));
    size_t widest = 1;
    for (size_t i = 0; i < source->node_count; i++)
        widest = max_size(widest, source->nodes[i].input_count);
    Pass pass = {{graph},
                 calloc(source->value_count + 1, sizeof(Fate)),
                 calloc(widest, sizeof(ValueId)),
                 is_host};
    const Status status = run(&pass, source);
    free(pass.fates);
    free(pass.inputs);
    return status;
}
