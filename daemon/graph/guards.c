#include "daemon/graph/guards.h"

#include "daemon/graph/builder.h"
#include "daemon/graph/primitives.h"

#include <math.h>
#include <stdlib.h>

// A cast refuses NaN, and what does not fit. There is one element for each row, to tell whose it
// is.
Status emit_guard(Graph *graph, Guard guard, ValueId *witness) {
    Builder b = {graph, "the check of the padding"};
    const bool has_limit = isfinite(guard.limit);
    const ValueId sizes = has_limit ? unary(&b, "abs", guard.value) : guard.value;
    const ValueId peaks = widen(&b, reduce(&b, "amax", sizes, ~1U));
    const ValueId scaled =
        has_limit ? build(&b, "scale", ON(peaks), WITH({"factor", INT8_MAX / guard.limit}))
                  : build(&b, "clamp", ON(peaks), WITH({"min", 0}, {"max", 1}));
    *witness = cast(&b, scaled, DATATYPE_INT8);
    return b.status;
}

typedef struct {
    bool is_softmax;
    ValueId tested; // one more than the softmax's result of which it is `isnan`
} Origin;

static Status expose(Graph *graph, Origin *origins, bool *is_exposed) {
    for (size_t position = 0; position < graph->node_count; position++) {
        const Node *node = &graph->nodes[position];
        if (node_is(node, "softmax")) origins[node->outputs[0]].is_softmax = true;
        if (node_is(node, "isnan") && origins[node->inputs[0]].is_softmax)
            origins[node->outputs[0]].tested = node->inputs[0] + 1;
        if (!node_is(node, "where") || origins[node->inputs[0]].tested != node->inputs[2] + 1 ||
            !shape_equal(&graph_type(graph, node->inputs[2])->shape,
                         &graph_type(graph, node->outputs[0])->shape))
            continue;
        if (is_exposed) is_exposed[node->outputs[0]] = true;
        TRY(replace_by_alias(graph, position, node->inputs[2]));
    }
    return STATUS_OK;
}

Status graph_expose_nans(Graph *graph, bool *is_exposed) {
    Origin *origins = calloc(graph->value_count + 1, sizeof *origins);
    const Status status = origins ? expose(graph, origins, is_exposed) : fail_out_of_host_memory();
    free(origins);
    return status;
}
