#include "daemon/graph/attention_node.h"

// Each stack has an attribute too, before these.
enum { SIZES = STACK_COUNT, SCALE, FILL, ZEROING, ATTRIBUTE_COUNT };
// What follows the lengths in the attribute SIZES, and the strides in a stack's.
enum { QUERIES = STACK_RANK, KEYS, WIDTH, VALUE_WIDTH };
enum { ROW_STRIDE = STACK_RANK, OFFSET };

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
    const Tensor base =
        launch_tensor(launch, which == RESULT_STACK ? node->outputs[0] : node->inputs[which]);
    const size_t *strides = node->attributes[which].shape.dims;
    if (!tensor_is_present(&base)) return (Stack){0};
    return (Stack){(char *)base.data + strides[OFFSET] * datatype_size(base.datatype),
                   {strides[0], strides[1], strides[2]},
                   strides[ROW_STRIDE]};
}

static void launch(const Launch *launch, const Node *node) {
    Attention attention = sizes_of(launch->graph, node);
    attention.query = stack_of(launch, node, QUERY_STACK);
    attention.key = stack_of(launch, node, KEY_STACK);
    attention.value = stack_of(launch, node, VALUE_STACK);
    attention.visible = stack_of(launch, node, VISIBLE_STACK);
    attention.bias = stack_of(launch, node, BIAS_STACK);
    attention.result = stack_of(launch, node, RESULT_STACK);
    launch->lane->backend->attention(launch->lane, &attention);
}

static const Operator op = {"fused_attention", .launch = launch};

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
    ValueId bases[STACK_COUNT];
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
    return graph_add_node(graph,
                          &(Node){&op, origins->origin, bases, RESULT_STACK, &bases[RESULT_STACK],
                                  1, attributes, ATTRIBUTE_COUNT, .origins = origins->origins,
                                  .origin_count = origins->origin_count});
}

double attention_multiply_adds(const Graph *graph, const Node *node) {
    if (node->op != &op) return 0;
    const Attention sizes = sizes_of(graph, node);
    return (double)(attention_matrices(&sizes) * sizes.queries) * (double)sizes.keys *
           (double)(sizes.width + sizes.value_width);
}
