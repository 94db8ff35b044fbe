#include "daemon/graph/concat.h"

#include "daemon/graph/builder.h"
#include "daemon/graph/row_rules.h"
#include "kernels/ops/concatenation.h"

static Status infer(Graph *graph, const Node *node) {
    Call call;
    TRY(row_call(&call, graph, node, NULL));
    for (size_t i = MAX_INPUTS; i < node->input_count; i++) {
        const Tensor input = graph_tensor(graph, node->inputs[i]);
        TRY(concatenation_extend(&call, i, &input));
    }
    graph->values[node->outputs[0]].type =
        (ValueType){call.outputs[0].datatype, call.outputs[0].shape};
    return STATUS_OK;
}

static void launch(const Launch *launch, const Node *node) {
    Call call;
    (void)row_call(&call, launch->graph, node, launch->lane->backend); // it has been checked
    call.outputs[0] = launch_tensor(launch, node->outputs[0]);
    size_t offset = 0;
    for (size_t i = 0; i < node->input_count; i++) {
        const Tensor input = launch_tensor(launch, node->inputs[i]);
        concatenation_place(launch->lane, &call, &input, &offset);
    }
}

static Status differentiate(Graph *graph, const Pullback *pullback) {
    const Node *node = pullback->node;
    Call call;
    TRY(row_call(&call, graph, node, NULL));
    const int dimension = op_checked_dimension(&call, 0);
    Builder b = {graph, node->origin};
    double end = 0;
    for (size_t i = 0; i < node->input_count; i++) {
        if (!graph_has(graph, node->inputs[i])) continue;
        const Shape shape = shape_of(&b, node->inputs[i]);
        const double start = end;
        end += dim_is_known(shape.dims[dimension]) ? (double)shape.dims[dimension] : 0;
        if (!pullback->wanted[i]) continue;
        const ValueId part = build(&b, "slice", ON(pullback->upstream[0]),
                                   WITH({"dim", dimension}, {"start", start}, {"end", end}));
        pullback->gradients[i] = view(&b, part, shape);
    }
    return b.status;
}

void concat_take_any_number(Operator *op) {
    op->inputs.is_numbered = true;
    op->infer = infer;
    op->launch = launch;
    op->differentiate = differentiate;
}
