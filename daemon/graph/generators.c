#include "daemon/graph/generators.h"

#include "kernels/ops/building.h"
#include "protocol/array.h"

enum { COUNTER = 1 };

// The draw before it has checked the type.
static Status infer_advance(Graph *graph, const Node *node) {
    graph->values[node->outputs[0]].type = *graph_type(graph, node->inputs[0]);
    return STATUS_OK;
}

static void launch_advance(const Launch *launch, const Node *node) {
    const Tensor state = launch_tensor(launch, node->inputs[0]);
    const Tensor next = launch_tensor(launch, node->outputs[0]);
    copy_tensor(launch->lane, &next, &state);
    const Operand counter = sliced_operand(&next, 0, COUNTER, 1);
    elementwise_launch(launch->lane,
                       &(Elementwise){INTEGER_ADD, {0}, counter, {counter, {.constant = 1}}});
}

static const Operator advance = {"advance",
                                 {{{{"generator", PORT_INDEX}}}, 1},
                                 {{{{"next"}, ROLE_OUTPUT}}, 1},
                                 .infer = infer_advance,
                                 .launch = launch_advance};

static Status find_generator(const Graph *graph, Generators *generators, ValueId id,
                             size_t *found) {
    const Value *value = &graph->values[id];
    if (value->kind != VALUE_INPUT)
        return fail(STATUS_BAD_PROGRAM,
                    "input \"generator\" must name a resident tensor, for the run to advance");
    for (*found = 0; *found < generators->count; ++*found)
        if (generators->items[*found].input == value->index) return STATUS_OK;
    return ARRAY_APPEND(generators->items, generators->count, ((Generator){value->index, id}));
}

Status graph_add_drawing_node(Graph *graph, Generators *generators, const Node *node) {
    size_t port = 0;
    while (port < node->input_count && !port_at(&node->op->inputs, port)->port.is_generator) port++;
    if (port == node->input_count || node->inputs[port] == NO_VALUE)
        return graph_add_node(graph, node);

    size_t found = 0;
    TRY(find_generator(graph, generators, node->inputs[port], &found));
    ValueId *state = &generators->items[found].state;
    ValueId inputs[MAX_PORTS] = {0};
    memcpy(inputs, node->inputs, node->input_count * sizeof *inputs);
    inputs[port] = *state;
    Node draw = *node;
    draw.inputs = inputs;
    TRY(graph_add_node(graph, &draw));
    // No request can name it.
    TRY(graph_add_value(graph, "", state));
    return graph_add_node(graph, &(Node){&advance, node->origin, &inputs[port], 1, state, 1});
}
