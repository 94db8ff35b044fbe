#include "daemon/graph/attention_node.h"

// Each stack has an attribute too, before these.
enum { SIZES = STACK_COUNT, SCALE, FILL, ZEROING, ATTRIBUTE_COUNT };
// What follows the lengths in the attribute SIZES, and the strides in a stack's.
enum { QUERIES = STACK_RANK, KEYS, WIDTH, VALUE_WIDTH };
enum { ROW_STRIDE = STACK_RANK, OFFSET };
// What the backward node reads after the stacks.
enum { SOFTMAXES = STACK_COUNT, UPSTREAM, BACKWARD_INPUTS };

static Attention sizes_of(const Graph *graph, const Node *node) {
    const Attribute *attributes = node->attributes;
    const size_t *sizes = attributes[SIZES].shape.dims;
    return (Attention){graph_type(graph, node->outputs[0])->datatype,
                       {sizes[0], sizes[1], sizes[2]},
                       sizes[QUERIES],
                       sizes[KEYS],
                       sizes[WIDTH],
                       sizes[VALUE_WIDTH],
                       .scale = attributes[SCALE].real,
                       .fill = attributes[FILL].real,
                       .zeroing = (Zeroing)attributes[ZEROING].choice};
}

static Stack stack_of(const Launch *launch, const Node *node, int which) {
    const bool is_input = (size_t)which < node->input_count;
    const Tensor base = launch_tensor(launch, is_input ? node->inputs[which] : node->outputs[0]);
    const size_t *strides = node->attributes[which].shape.dims;
    if (!tensor_is_present(&base)) return (Stack){0};
    return (Stack){(char *)base.data + strides[OFFSET] * datatype_size(base.datatype),
                   {strides[0], strides[1], strides[2]},
                   strides[ROW_STRIDE]};
}

static Attention attention_of(const Launch *launch, const Node *node) {
    Attention attention = sizes_of(launch->graph, node);
    attention.query = stack_of(launch, node, QUERY_STACK);
    attention.key = stack_of(launch, node, KEY_STACK);
    attention.value = stack_of(launch, node, VALUE_STACK);
    attention.visible = stack_of(launch, node, VISIBLE_STACK);
    attention.bias = stack_of(launch, node, BIAS_STACK);
    attention.result = stack_of(launch, node, RESULT_STACK);
    return attention;
}

static void launch(const Launch *launch, const Node *node) {
    Attention attention = attention_of(launch, node);
    if (node->output_count > 1) attention.softmaxes = launch_tensor(launch, node->outputs[1]).data;
    launch->lane->backend->attention(launch->lane, &attention);
}

static void launch_backward(const Launch *launch, const Node *node) {
    Attention attention = attention_of(launch, node);
    attention.softmaxes = launch_tensor(launch, node->inputs[SOFTMAXES]).data;
    attention.backward = true;
    attention.gradients =
        (AttentionGradients){launch_tensor(launch, node->inputs[UPSTREAM]).data,
                             launch_tensor(launch, node->outputs[QUERY_STACK]).data,
                             launch_tensor(launch, node->outputs[KEY_STACK]).data,
                             launch_tensor(launch, node->outputs[VALUE_STACK]).data};
    launch->lane->backend->attention(launch->lane, &attention);
}

static const Operator backward = {"fused_attention_grad", .launch = launch_backward};

// The kernels give all three gradients, wanted or not.
static Status differentiate(Graph *graph, const Pullback *pullback) {
    Node node = *pullback->node;
    ValueId inputs[BACKWARD_INPUTS] = {[RESULT_STACK] = node.outputs[0],
                                       [SOFTMAXES] = node.outputs[1],
                                       [UPSTREAM] = pullback->upstream[0]};
    memcpy(inputs, node.inputs, RESULT_STACK * sizeof *inputs);
    for (int i = 0; i < OPERAND_COUNT; i++)
        TRY(graph_add_typed_value(graph, "attention", *graph_type(graph, inputs[i]),
                                  &pullback->gradients[i]));
    node.op = &backward;
    node.inputs = inputs;
    node.input_count = BACKWARD_INPUTS;
    node.outputs = pullback->gradients;
    node.output_count = OPERAND_COUNT;
    return graph_add_node(graph, &node);
}

static const Operator op = {"fused_attention",
                            {{{{"query", .derivative = DERIVATIVE_COMPUTED}},
                              {{"key", .derivative = DERIVATIVE_COMPUTED}},
                              {{"value", .derivative = DERIVATIVE_COMPUTED}},
                              {{"mask", .derivative = DERIVATIVE_CONSTANT}},
                              {{"bias", .derivative = DERIVATIVE_REFUSED}}},
                             RESULT_STACK},
                            .launch = launch,
                            .differentiate = differentiate};

// Its dimensions line up from the end, as in broadcasting.
static void describe_stack(Attribute *attribute, int which, const Strided *stack) {
    attribute_set(attribute, which, PARAMETER_SHAPE, 0);
    attribute->shape.dims[OFFSET] = stack->offset;
    for (int i = ROW_STRIDE, own = stack->shape.rank - 2; i >= 0 && own >= 0; i--, own--)
        attribute->shape.dims[i] = stack->strides[own];
}

Status emit_attention(Graph *graph, const Node *origins, const Attention *sizes,
                      const Strided stacks[STACK_COUNT]) {
    Attribute attributes[ATTRIBUTE_COUNT];
    ValueId bases[STACK_COUNT + 1];
    const ValueType softmaxes = {
        datatype_computed(sizes->datatype),
        shape_vector(attention_matrices(sizes) * sizes->queries * SOFTMAX_SIZE)};
    if (sizes->backward)
        TRY(graph_add_typed_value(graph, "softmaxes", softmaxes, &bases[SOFTMAXES]));
    for (int i = 0; i < STACK_COUNT; i++) {
        describe_stack(&attributes[i], i, &stacks[i]);
        bases[i] = stacks[i].base;
    }
    const size_t lengths[] = {sizes->lengths[0], sizes->lengths[1], sizes->lengths[2],
                              sizes->queries,    sizes->keys,       sizes->width,
                              sizes->value_width};
    attribute_set(&attributes[SIZES], SIZES, PARAMETER_SHAPE, 0);
    memcpy(attributes[SIZES].shape.dims, lengths, sizeof lengths);
    attribute_set(&attributes[SCALE], SCALE, PARAMETER_REAL, sizes->scale);
    attribute_set(&attributes[FILL], FILL, PARAMETER_REAL, sizes->fill);
    attribute_set(&attributes[ZEROING], ZEROING, PARAMETER_CHOICE, sizes->zeroing);
    return graph_add_node(graph, &(Node){&op, origins->origin, bases, RESULT_STACK,
                                         &bases[RESULT_STACK], 1 + sizes->backward, attributes,
                                         ATTRIBUTE_COUNT, .origins = origins->origins,
                                         .origin_count = origins->origin_count});
}

double attention_multiply_adds(const Graph *graph, const Node *node) {
    const double gradients_effort = 7.0 / 2; // they take seven products, and the result two
    if (node->op != &op && node->op != &backward) return 0;
    const Attention sizes = sizes_of(graph, node);
    return (double)(attention_matrices(&sizes) * sizes.queries) * (double)sizes.keys *
           (double)(sizes.width + sizes.value_width) * (node->op == &op ? 1 : gradients_effort);
}
