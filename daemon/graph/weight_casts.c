#include "daemon/graph/weight_casts.h"

#include "daemon/graph/operator.h"
#include "kernels/ops/building.h"

static void launch(const Launch *launch, const Node *node) {
    Lane *lane = launch->lane;
    Narrowings narrowings = {graph_type(launch->graph, node->outputs[0])->datatype,
                             node->input_count};
    for (size_t i = 0; i < node->input_count; i++) {
        const Tensor from = launch_tensor(launch, node->inputs[i]);
        const Tensor to = launch_tensor(launch, node->outputs[i]);
        narrowings.items[i] = (Narrowing){from.data, to.data, tensor_count(&to)};
        if (!lane->backend->narrow) convert_tensor(lane, &to, &from);
    }
    if (lane->backend->narrow) lane->backend->narrow(lane, &narrowings);
}

// The half type to which the node casts a working weight, or else DATATYPE_NONE.
static Datatype narrowed_type(const Graph *graph, const Node *node) {
    if (!node_is(node, "cast") || !node->is_implied) return DATATYPE_NONE;
    const Value *weight = &graph->values[node->inputs[0]];
    const Datatype datatype = graph_type(graph, node->outputs[0])->datatype;
    const bool narrows = weight->kind == VALUE_INPUT && !weight->is_frozen &&
                         weight->type.datatype == DATATYPE_FP32 && datatype_is_half(datatype);
    return narrows ? datatype : DATATYPE_NONE;
}

// Joins the casts from `*next` on, and moves that past the last of them.
static Status emit_joined(Graph *graph, const Graph *source, const Node **next) {
    static const Operator op = {"weight_casts", .launch = launch};
    const Datatype datatype = narrowed_type(source, *next);
    ValueId inputs[MOST_NARROWINGS];
    ValueId outputs[MOST_NARROWINGS];
    const char *origins[MOST_NARROWINGS] = {NULL};
    size_t count = 0;
    for (; *next < source->nodes + source->node_count && count < MOST_NARROWINGS; ++*next) {
        const Datatype own = narrowed_type(source, *next);
        if (own == DATATYPE_NONE) continue;
        if (own != datatype) break;
        inputs[count] = (*next)->inputs[0];
        outputs[count] = (*next)->outputs[0];
        origins[count++] = (*next)->origin;
    }
    return graph_add_node(graph, &(Node){&op, origins[0], inputs, count, outputs, count,
                                         .origins = origins, .origin_count = count});
}

Status graph_join_weight_casts(Graph *graph, const Graph *source) {
    TRY(graph_copy_values(graph, source));
    const Node *next = source->nodes;
    for (const Node *node = next; node < source->nodes + source->node_count; node++) {
        if (narrowed_type(source, node) == DATATYPE_NONE) {
            TRY(graph_add_node(graph, node));
        } else if (node >= next) {
            next = node;
            TRY(emit_joined(graph, source, &next));
        }
    }
    return STATUS_OK;
}
