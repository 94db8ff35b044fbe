#include "daemon/graph/image_nodes.h"

#include "daemon/graph/row_rules.h"
#include "kernels/ops/sliding.h"

// The first three are lists of numbers, held as shapes. The slides' come first.
enum { SIZES = SLIDE_COUNT, LOWEST, HIGHEST, ATTRIBUTES };
enum { POOLING_ATTRIBUTES = SIZES + 1 };

static void set_list(Attribute *attributes, int index, Shape list) {
    attribute_set(&attributes[index], index, PARAMETER_SHAPE, 0);
    attributes[index].shape.rank = list.rank;
    memcpy(attributes[index].shape.dims, list.dims, sizeof list.dims);
}

static void set_slides(Attribute *attributes, const Slide *slides) {
    for (int i = 0; i < SLIDE_COUNT; i++) {
        const Slide *each = &slides[i];
        set_list(attributes, i,
                 (Shape){6,
                         {each->input, each->output, each->taps, each->stride, each->padding,
                          each->dilation}});
    }
}

static Slide slide_in(const Node *node, int dimension) {
    const size_t *list = node->attributes[dimension].shape.dims;
    return (Slide){list[0], list[1], list[2], list[3], list[4], list[5]};
}

Convolution convolution_in(const Graph *graph, const Node *node) {
    const size_t *sizes = node->attributes[SIZES].shape.dims;
    return (Convolution){(ConvolutionGoal)sizes[0],
                         graph_type(graph, node->outputs[0])->datatype,
                         sizes[1],
                         sizes[2],
                         sizes[3],
                         sizes[4],
                         {slide_in(node, DOWN), slide_in(node, ACROSS)},
                         .tf32 = sizes[5],
                         .may_round_often =
                             node->precision == PRECISION_FP16 || node->precision == PRECISION_BF16,
                         .has_bias = graph_has(graph, node->inputs[CONVOLUTION_BIAS]),
                         .has_residual = graph_has(graph, node->inputs[CONVOLUTION_RESIDUAL]),
                         .clamps = sizes[6],
                         .lowest = node->attributes[LOWEST].real,
                         .highest = node->attributes[HIGHEST].real};
}

static Status prepare_convolution(const Graph *graph, const Node *node, const Backend *backend,
                                  size_t *bytes) {
    const Convolution convolution = convolution_in(graph, node);
    return backend->prepare_convolution(backend, &convolution, bytes);
}

static void launch_convolution(const Launch *launch, const Node *node) {
    Convolution convolution = convolution_in(launch->graph, node);
    void *data[CONVOLUTION_INPUTS];
    for (size_t i = 0; i < CONVOLUTION_INPUTS; i++)
        data[i] =
            launch_tensor(launch, i == convolution.goal ? node->outputs[0] : node->inputs[i]).data;
    convolution.x = data[CONVOLUTION_X];
    convolution.weight = data[CONVOLUTION_WEIGHT];
    convolution.y = data[CONVOLUTION_Y];
    convolution.bias = data[CONVOLUTION_BIAS];
    convolution.residual = data[CONVOLUTION_RESIDUAL];
    convolution.scratch = launch->scratch;
    launch->lane->backend->convolution(launch->lane, &convolution);
}

Status add_convolution(Graph *graph, Node node, const Convolution *convolution) {
    static const Operator op = {"convolution", .prepare = prepare_convolution,
                                .launch = launch_convolution};
    Attribute attributes[ATTRIBUTES];
    set_slides(attributes, convolution->slides);
    set_list(
        attributes, SIZES,
        (Shape){7,
                {convolution->goal, convolution->images, convolution->inputs, convolution->outputs,
                 convolution->groups, convolution->tf32, convolution->clamps}});
    attribute_set(&attributes[LOWEST], LOWEST, PARAMETER_REAL, convolution->lowest);
    attribute_set(&attributes[HIGHEST], HIGHEST, PARAMETER_REAL, convolution->highest);
    node.op = &op;
    node.input_count = CONVOLUTION_INPUTS;
    node.output_count = 1;
    node.attributes = attributes;
    node.attribute_count = ATTRIBUTES;
    return graph_add_node(graph, &node);
}

static Pooling pooling_in(const Graph *graph, const Node *node) {
    const size_t *sizes = node->attributes[SIZES].shape.dims;
    return (Pooling){graph_type(graph, node->outputs[0])->datatype,
                     sizes[0],
                     sizes[1],
                     {slide_in(node, DOWN), slide_in(node, ACROSS)},
                     .averages = sizes[2],
                     .counts_padding = sizes[3],
                     .backward = graph_has(graph, node->inputs[POOLING_UPSTREAM])};
}

static Status prepare_pooling(const Graph *graph, const Node *node, const Backend *backend,
                              size_t *bytes) {
    (void)backend;
    const Pooling pooling = pooling_in(graph, node);
    return pooling_prepare(&pooling, bytes);
}

static void launch_pooling(const Launch *launch, const Node *node) {
    Pooling pooling = pooling_in(launch->graph, node);
    void *result = launch_tensor(launch, node->outputs[0]).data;
    pooling.x = launch_tensor(launch, node->inputs[POOLING_X]).data;
    pooling.y =
        pooling.backward ? launch_tensor(launch, node->inputs[POOLING_UPSTREAM]).data : result;
    pooling.grad_x = pooling.backward ? result : NULL;
    pooling.scratch = launch->scratch;
    launch->lane->backend->pooling(launch->lane, &pooling);
}

Status add_pooling(Graph *graph, Node node, const Pooling *pooling) {
    static const Operator op = {"pooling", .prepare = prepare_pooling, .launch = launch_pooling};
    Attribute attributes[POOLING_ATTRIBUTES];
    set_slides(attributes, pooling->slides);
    set_list(
        attributes, SIZES,
        (Shape){4,
                {pooling->images, pooling->channels, pooling->averages, pooling->counts_padding}});
    node.op = &op;
    node.input_count = POOLING_INPUTS;
    node.output_count = 1;
    node.attributes = attributes;
    node.attribute_count = POOLING_ATTRIBUTES;
    return graph_add_node(graph, &node);
}

static double effort_of_convolution(Convolution convolution) {
    return (double)convolution_y_count(&convolution) * (double)convolution_depth(&convolution);
}

// A tap costs a load, and so about ten multiply-adds.
static double effort_of_pooling(Pooling pooling) {
    enum { TO_A_TAP = 10 };
    const size_t taps = min_size(window_area(pooling.slides), input_area(pooling.slides));
    return (double)(pooling.images * output_area(pooling.slides) * pooling.channels) *
           (double)taps * TO_A_TAP;
}

double window_multiply_adds(const Graph *graph, const Node *node) {
    if (node_is(node, "convolution")) return effort_of_convolution(convolution_in(graph, node));
    if (node_is(node, "pooling")) return effort_of_pooling(pooling_in(graph, node));
    const Op *row = node->op->row;
    Call call;
    if (!row || !(op_is_pooling(row) || op_is_convolution(row)) ||
        row_call(&call, graph, node, NULL) != STATUS_OK)
        return 0;
    const double effort = op_is_pooling(row)
                              ? effort_of_pooling(pooling_of(&call))
                              : effort_of_convolution(convolution_of(&call, CONVOLVE_FOR_Y));
    return call.backward ? 2 * effort : effort;
}
