#include "daemon/graph/convolution_epilogues.h"

#include "daemon/graph/builder.h"
#include "daemon/graph/constants.h"
#include "daemon/graph/image_nodes.h"
#include "daemon/graph/row_rules.h"
#include "daemon/graph/uses.h"

#include <math.h>
#include <stdlib.h>

// A convolution, a cast, a bias, a residual, and a clamp and a cast in either order.
enum { LONGEST_CHAIN = 6 };

// A convolution and what follows it so far.
typedef struct {
    Convolution convolution;
    ValueId inputs[CONVOLUTION_INPUTS];
    const Node *nodes[LONGEST_CHAIN];
    size_t count;
} Chain;

// By node. A chain's convolution moves to its end, where all that it reads has been computed.
typedef struct {
    bool is_folded;
    const Node *start; // if a chain ends here
} Fate;

typedef struct {
    Graph *graph;
    Uses uses;
    Fate *fates;
} Pass;

static ValueId result_of(const Chain *chain) {
    return chain->nodes[chain->count - 1]->outputs[0];
}

static const ValueType *type_of(const Pass *pass, ValueId id) {
    return graph_type(pass->uses.graph, id);
}

// The only reader of the chain's result, if it keeps the shape.
static const Node *next_node(const Pass *pass, const Chain *chain) {
    const Node *next = only_reader(&pass->uses, result_of(chain), NULL);
    const bool keeps_shape = next && shape_equal(&type_of(pass, next->outputs[0])->shape,
                                                 &type_of(pass, result_of(chain))->shape);
    return keeps_shape ? next : NULL;
}

static bool take_cast(const Pass *pass, Chain *chain, Datatype datatype) {
    const Node *next = next_node(pass, chain);
    if (!next || !node_is(next, "cast") || type_of(pass, next->outputs[0])->datatype != datatype)
        return false;
    chain->nodes[chain->count++] = next;
    return true;
}

// The value in the convolution's own type, or NO_VALUE if it was not widened from that.
static ValueId in_own_type(const Pass *pass, const Chain *chain, ValueId id) {
    const Node *cast = writer_of(&pass->uses, id, "cast");
    if (type_of(pass, id)->datatype != chain->convolution.datatype && cast) id = cast->inputs[0];
    return type_of(pass, id)->datatype == chain->convolution.datatype ? id : NO_VALUE;
}

static bool take_add(const Pass *pass, Chain *chain) {
    const Node *add = next_node(pass, chain);
    if (!add || !node_is(add, "add")) return false;
    const ValueId term = in_own_type(pass, chain, add->inputs[add->inputs[0] == result_of(chain)]);
    const Shape *shape = &type_of(pass, term)->shape;
    const bool is_bias = shape->rank > 0 && shape_count(shape) == chain->convolution.outputs &&
                         shape->dims[shape->rank - 1] == chain->convolution.outputs;
    ValueId *port = &chain->inputs[is_bias ? CONVOLUTION_BIAS : CONVOLUTION_RESIDUAL];
    if (term == NO_VALUE || graph_has(pass->graph, *port) ||
        !(is_bias || shape_equal(shape, &type_of(pass, result_of(chain))->shape)))
        return false;
    *port = term;
    chain->nodes[chain->count++] = add;
    return true;
}

// A bound that is an input must be a number.
static bool find_bound(const Pass *pass, const Node *node, size_t input, double *bound) {
    return !graph_has(pass->graph, node->inputs[input]) ||
           literal_number(pass->uses.graph, node->inputs[input], bound);
}

static bool find_bounds(const Pass *pass, const Node *node, double *lowest, double *highest) {
    *lowest = 0;
    *highest = node_is(node, "relu6") ? 6 : (double)INFINITY;
    if (node_is(node, "relu") || node_is(node, "relu6")) return true;
    if (!node_is(node, "hardtanh") && !node_is(node, "clamp")) return false;
    Call call;
    row_describe(&call, pass->uses.graph, node, NULL);
    *lowest = call.parameters[0];
    *highest = call.parameters[1];
    return node_is(node, "hardtanh") ||
           (find_bound(pass, node, 1, lowest) && find_bound(pass, node, 2, highest));
}

static void take_clamp(const Pass *pass, Chain *chain) {
    const Node *next = next_node(pass, chain);
    double lowest = 0;
    double highest = 0;
    if (!next || !find_bounds(pass, next, &lowest, &highest) || !(lowest <= highest)) return;
    chain->convolution.clamps = true;
    chain->convolution.lowest = lowest;
    chain->convolution.highest = highest;
    chain->nodes[chain->count++] = next;
}

static Chain chain_from(const Pass *pass, const Node *node) {
    Chain alone = {convolution_in(pass->uses.graph, node), .nodes = {node}, .count = 1};
    memcpy(alone.inputs, node->inputs, sizeof alone.inputs);
    const Datatype datatype = alone.convolution.datatype;
    if (alone.convolution.goal != CONVOLVE_FOR_Y) return alone;
    Chain chain = alone;
    const bool widens = datatype_is_half(datatype) && take_cast(pass, &chain, DATATYPE_FP32);
    while (take_add(pass, &chain)) continue;
    take_clamp(pass, &chain);
    if (widens && !take_cast(pass, &chain, datatype)) return alone;
    if (!chain.convolution.clamps) take_clamp(pass, &chain);
    return chain;
}

// NOLINTBEGIN(clang-analyzer-security.ArrayBound): every node has a fate
static Fate *fate_of(const Pass *pass, const Node *node) {
    return &pass->fates[node - pass->uses.graph->nodes];
}

// Of two convolutions that are added, the first takes in the other's result.
static void claim(const Pass *pass, const Chain *chain) {
    for (size_t i = 0; i < chain->count; i++)
        if (fate_of(pass, chain->nodes[i])->is_folded) return;
    for (size_t i = 0; i < chain->count; i++) fate_of(pass, chain->nodes[i])->is_folded = true;
    fate_of(pass, chain->nodes[chain->count - 1])->start = chain->nodes[0];
}

static Status emit_chain(const Pass *pass, const Node *start) {
    const Chain chain = chain_from(pass, start);
    const char *origins[LONGEST_CHAIN];
    for (size_t i = 0; i < chain.count; i++) origins[i] = chain.nodes[i]->origin;
    Node node = *start;
    node.inputs = chain.inputs;
    node.outputs = chain.nodes[chain.count - 1]->outputs;
    node.origins = origins;
    node.origin_count = chain.count;
    return add_convolution(pass->graph, node, &chain.convolution);
}

static Status run(Pass *pass, const Graph *source, Kept kept) {
    if (!pass->fates) return fail_out_of_host_memory();
    TRY(uses_create(&pass->uses, source, kept));
    for (const Node *node = source->nodes; node < source->nodes + source->node_count; node++) {
        if (node_is(node, "convolution")) {
            const Chain chain = chain_from(pass, node);
            claim(pass, &chain);
        }
        const Fate *fate = fate_of(pass, node);
        if (fate->start) TRY(emit_chain(pass, fate->start));
        if (!fate->is_folded) TRY(graph_add_node(pass->graph, node));
    }
    return STATUS_OK;
}
// NOLINTEND(clang-analyzer-security.ArrayBound)

Status graph_fold_into_convolutions(Graph *graph, const Graph *source, Kept kept) {
    TRY(graph_copy_values(graph, source));
    Pass pass = {graph, .fates = calloc(source->node_count + 1, sizeof(Fate))};
    const Status status = run(&pass, source, kept);
    uses_free(&pass.uses);
    free(pass.fates);
    return status;
}
