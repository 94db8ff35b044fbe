#include "daemon/graph/strides.h"

#include "daemon/graph/builder.h"
#include "daemon/graph/row_rules.h"

#include <math.h>

enum { MOST_STEPS = 16, MOST_RUNS = 2 * MAX_RANK + MOST_STEPS };

typedef struct {
    size_t length;
    size_t stride;
} Run;

// An order of a base's elements, as nested loops with the innermost first. A reshape keeps it,
// though no strides may fit the new shape.
typedef struct {
    Run runs[MOST_RUNS];
    int count;
    size_t offset;
    double factor;
} Order;

// The runs of dimension i are those from ends[i + 1] up to ends[i].
typedef struct {
    Run runs[MOST_RUNS + MAX_RANK];
    int ends[MAX_RANK + 1];
} Grouping;

static bool add_run(Order *order, Run run) {
    Run *inner = order->count > 0 ? &order->runs[order->count - 1] : NULL;
    if (run.length == 1) return true;
    if (inner && inner->length * inner->stride == run.stride)
        inner->length *= run.length;
    else if (order->count < MOST_RUNS)
        order->runs[order->count++] = run;
    else
        return false;
    return true;
}

// False if a dimension would end within a run that it does not divide.
static bool group(const Order *order, const Shape *shape, Grouping *grouping) {
    int count = 0;
    int next = 0;
    Run rest = {1};
    grouping->ends[shape->rank] = 0;
    for (int i = shape->rank - 1; i >= 0; i--) {
        for (size_t wanted = shape->dims[i]; wanted > 1;) {
            if (rest.length == 1 && next == order->count) return false;
            if (rest.length == 1) rest = order->runs[next++];
            const size_t taken = min_size(wanted, rest.length);
            if (wanted % taken != 0 || rest.length % taken != 0) return false;
            grouping->runs[count++] = (Run){taken, rest.stride};
            rest = (Run){rest.length / taken, rest.stride * taken};
            wanted /= taken;
        }
        grouping->ends[i] = count;
    }
    return true;
}

static bool add_dimension(Order *order, const Grouping *grouping, int dimension) {
    for (int i = grouping->ends[dimension + 1]; i < grouping->ends[dimension]; i++)
        if (!add_run(order, grouping->runs[i])) return false;
    return true;
}

static bool stride_of(const Grouping *grouping, int dimension, size_t *stride) {
    const int count = grouping->ends[dimension] - grouping->ends[dimension + 1];
    *stride = count > 0 ? grouping->runs[grouping->ends[dimension + 1]].stride : 0;
    return count <= 1;
}

static bool add_slice(Order *order, const Grouping *grouping, const Call *call, int dimension) {
    const double length = (double)call->inputs[0].shape.dims[dimension];
    const double start = parameter_named(call, "start");
    size_t stride = 0;
    if (!stride_of(grouping, dimension, &stride)) return false;
    order->offset += stride * (size_t)fmax(start < 0 ? start + length : start, 0);
    return add_run(order, (Run){call->outputs[0].shape.dims[dimension],
                                stride * (size_t)parameter_named(call, "step")});
}

// Of the node's output.
static bool add_output_dimension(Order *order, const Grouping *grouping, const Node *node,
                                 const Call *call, int dimension) {
    const Shape *from = &call->inputs[0].shape;
    const Shape *to = &call->outputs[0].shape;
    if (node_is(node, "permute"))
        return add_dimension(order, grouping, op_dimension_at(call, dimension, to->rank));
    const int own = dimension + from->rank - to->rank;
    if (node_is(node, "slice") && dimension == op_checked_dimension(call, 0) &&
        from->dims[own] != to->dims[own])
        return add_slice(order, grouping, call, dimension);
    if (own < 0 || from->dims[own] == 1) return add_run(order, (Run){to->dims[dimension], 0});
    return add_dimension(order, grouping, own);
}

static bool rearranges(const Node *node) {
    return node_is(node, "permute") || node_is(node, "slice") || node_is(node, "expand");
}

static bool follow(Order *order, const Graph *graph, const Node *node) {
    double factor = 1;
    if (scaled_input(graph, node, &factor) != NO_VALUE) order->factor *= factor;
    if (!rearranges(node)) return true;
    Call call;
    Grouping grouping;
    if (row_call(&call, graph, node, NULL) != STATUS_OK ||
        !group(order, &call.inputs[0].shape, &grouping))
        return false;
    order->count = 0;
    for (int i = call.outputs[0].shape.rank - 1; i >= 0; i--)
        if (!add_output_dimension(order, &grouping, node, &call, i)) return false;
    return true;
}

// `steps` lead from the base to the value, the last first.
static bool find_from(const Graph *graph, const Node *const *steps, int step_count,
                      Strided *found) {
    Order order = {.factor = 1};
    add_run(&order, (Run){shape_count(&graph_type(graph, found->base)->shape), 1});
    while (step_count-- > 0)
        if (!follow(&order, graph, steps[step_count])) return false;
    Grouping grouping;
    if (!group(&order, &found->shape, &grouping)) return false;
    for (int i = 0; i < found->shape.rank; i++)
        if (!stride_of(&grouping, i, &found->strides[i])) return false;
    found->offset = order.offset;
    found->factor = order.factor;
    return true;
}

static ValueId earlier_value(const Graph *graph, const Node *node, StrideNeeds needs) {
    double factor = 1;
    if (rearranges(node) && needs.is_whole &&
        shape_count(&graph_type(graph, node->inputs[0])->shape) !=
            shape_count(&graph_type(graph, node->outputs[0])->shape))
        return NO_VALUE;
    if (rearranges(node) || node_is_plain_view(graph, node) || node_converts_floats(graph, node))
        return node->inputs[0];
    return needs.may_be_scaled ? scaled_input(graph, node, &factor) : NO_VALUE;
}

bool strided_find(const Uses *uses, ValueId id, StrideNeeds needs, Strided *found) {
    const Graph *graph = uses->graph;
    const Shape *shape = &graph_type(graph, id)->shape;
    const int dense = shape->rank - 1 - needs.dense;
    if (dense < 0 || shape_count(shape) == 0) return false;
    ValueId bases[MOST_STEPS + 1] = {id};
    const Node *steps[MOST_STEPS];
    int count = 0;
    while (count < MOST_STEPS) {
        steps[count] = writer_of(uses, bases[count], NULL);
        if (!steps[count]) break;
        bases[count + 1] = earlier_value(graph, steps[count], needs);
        if (bases[count + 1] == NO_VALUE) break;
        count++;
    }
    for (; count >= 0; count--) {
        *found = (Strided){bases[count], .shape = *shape};
        if (graph_type(graph, found->base)->datatype == needs.datatype &&
            find_from(graph, steps, count, found) &&
            (shape->dims[dense] == 1 || found->strides[dense] == 1))
            return true;
    }
    return false;
}

Strided strided_whole(const Graph *graph, ValueId id) {
    Strided whole = {id, .shape = graph_type(graph, id)->shape, .factor = 1};
    size_t stride = 1;
    for (int i = whole.shape.rank - 1; i >= 0; i--) {
        whole.strides[i] = whole.shape.dims[i] == 1 ? 0 : stride;
        stride *= whole.shape.dims[i];
    }
    return whole;
}

void strided_transpose(Strided *strided) {
    const int last = strided->shape.rank - 1;
    const Strided before = *strided;
    for (int i = 0; i < 2; i++) {
        strided->shape.dims[last - i] = before.shape.dims[last - 1 + i];
        strided->strides[last - i] = before.strides[last - 1 + i];
    }
}
