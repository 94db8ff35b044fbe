#include "daemon/graph/attention.h"

#include "daemon/graph/attention_node.h"
#include "daemon/graph/attention_pattern.h"
#include "daemon/graph/builder.h"
#include "daemon/graph/gradients.h"
#include "daemon/graph/primitives.h"
#include "daemon/graph/row_rules.h"

#include <stdlib.h>

// Attention that one kernel will do, in place of the node that gives `result`.
typedef struct {
    AttentionPattern pattern;
    Attention sizes;
    Datatype stored; // the type in which the queries, keys and values are found
    ValueId result;
    const Node *permute; // that the result goes through, if any
} Match;

typedef struct {
    Graph *graph;
    Uses uses;
    const Backend *backend;
    const Node **ends;      // by value: the last product of the match whose result it is
    const bool *is_trained; // by value; NULL unless the gradients are still to come
} Pass;

static const ValueType *type_of(const Pass *pass, ValueId id) {
    return graph_type(pass->uses.graph, id);
}

static bool keeps_rows(const Pass *pass, const Node *permute) {
    Call call;
    row_describe(&call, pass->uses.graph, permute, NULL);
    const int rank = call.inputs[0].shape.rank;
    return op_dimension_at(&call, rank - 1, rank) == rank - 1;
}

// The kernel can narrow its result, and write the heads side by side.
static void extend(const Pass *pass, Match *match) {
    const Graph *source = pass->uses.graph;
    for (const Node *next = NULL; (next = only_reader(&pass->uses, match->result, NULL));) {
        const Datatype from = type_of(pass, match->result)->datatype;
        const Datatype to = type_of(pass, next->outputs[0])->datatype;
        const bool narrows = from == DATATYPE_FP32 && datatype_is_half(to);
        if (node_is(next, "permute") && !match->permute && keeps_rows(pass, next))
            match->permute = next;
        else if (!node_keeps_values(source, next) || (from != to && !narrows))
            return;
        match->result = next->outputs[0];
    }
}

// A gradient is written as its operand lies, and must leave no element out.
static StrideNeeds operand_needs(const Pass *pass, Datatype datatype, bool is_transposed,
                                 bool may_be_scaled) {
    return (StrideNeeds){datatype, is_transposed, may_be_scaled, pass->is_trained != NULL};
}

static bool are_stored_as(const Pass *pass, const AttentionPattern *pattern, Datatype datatype) {
    const StrideNeeds scaled = operand_needs(pass, datatype, false, true);
    const StrideNeeds transposed = operand_needs(pass, datatype, pattern->is_key_transposed, true);
    Strided found;
    return strided_find(&pass->uses, pattern->query, scaled, &found) &&
           (strided_find(&pass->uses, pattern->key, transposed, &found) ||
            strided_find(&pass->uses, pattern->key, scaled, &found)) &&
           strided_find(&pass->uses, pattern->value, operand_needs(pass, datatype, false, false),
                        &found);
}

// A half kernel rounds the weights, so it needs half data, and a result that is rounded anyway.
static void choose_types(const Pass *pass, Match *match) {
    const AttentionPattern *pattern = &match->pattern;
    const Datatype weighted = type_of(pass, pattern->value)->datatype;
    const Datatype wanted =
        datatype_is_half(weighted) ? weighted : type_of(pass, match->result)->datatype;
    const bool is_half = datatype_is_half(wanted) && are_stored_as(pass, pattern, wanted);
    match->stored = is_half ? wanted : weighted;
    match->sizes.datatype =
        is_half && !pass->backend->is_host ? wanted : datatype_computed(weighted);
}

static bool masks_have_keys(const Pass *pass, const AttentionPattern *pattern, size_t keys) {
    for (size_t i = 0; i < pattern->mask_count; i++)
        if (length_from_end(pass->graph, pattern->masks[i].flags, 0) != keys) return false;
    return pattern->bias == NO_VALUE || length_from_end(pass->graph, pattern->bias, 0) == keys;
}

// The kernels give a bias no gradient, and do not add up those of an operand that is broadcast.
static bool suits_gradients(const Pass *pass, const Match *match) {
    const AttentionPattern *pattern = &match->pattern;
    const Attention *sizes = &match->sizes;
    const ValueId operands[OPERAND_COUNT] = {pattern->query, pattern->key, pattern->value};
    const size_t areas[OPERAND_COUNT] = {sizes->queries * sizes->width, sizes->keys * sizes->width,
                                         sizes->keys * sizes->value_width};
    for (int i = 0; i < OPERAND_COUNT; i++)
        if (shape_count(&type_of(pass, operands[i])->shape) != attention_matrices(sizes) * areas[i])
            return false;
    return pass->is_trained[pattern->result] &&
           (pattern->bias == NO_VALUE || !pass->is_trained[pattern->bias]);
}

static bool find_match(const Pass *pass, const Node *node, Match *match) {
    *match = (Match){0};
    const AttentionPattern *pattern = &match->pattern;
    if (!attention_pattern_find(&pass->uses, node, &match->pattern)) return false;
    const ValueId result = match->result = pattern->result;
    const Shape *shape = &type_of(pass, result)->shape;
    Attention *sizes = &match->sizes;
    *sizes = (Attention){.queries = length_from_end(pass->graph, result, 1),
                         .keys = length_from_end(pass->graph, pattern->value, 1),
                         .width = length_from_end(pass->graph, pattern->query, 0),
                         .value_width = length_from_end(pass->graph, result, 0),
                         .scale = pattern->scale,
                         .fill = pattern->fill,
                         .zeroing = pattern->zeroing,
                         .backward = pass->is_trained != NULL};
    for (int i = 0; i < STACK_RANK; i++)
        sizes->lengths[i] = length_from_end(pass->graph, result, STACK_RANK + 1 - i);
    if (shape->rank > STACK_RANK + 2 || shape_count(shape) == 0 || sizes->keys == 0 ||
        datatype_computed(type_of(pass, pattern->query)->datatype) !=
            datatype_computed(type_of(pass, pattern->value)->datatype) ||
        sizes->width == 0 || max_size(shape_count(shape), sizes->keys) > INT32_MAX ||
        !masks_have_keys(pass, pattern, sizes->keys) ||
        (sizes->backward && !suits_gradients(pass, match)))
        return false;
    extend(pass, match);
    choose_types(pass, match);
    return pass->backend->can_attend(pass->backend, sizes);
}

static Strided in_type(Builder *b, Strided strided, Datatype datatype) {
    strided.base = cast(b, strided.base, datatype);
    return strided;
}

static Strided find_rows(const Pass *pass, ValueId id, StrideNeeds needs) {
    Strided found;
    return strided_find(&pass->uses, id, needs, &found) ? found : strided_whole(pass->graph, id);
}

static Strided find_keys(const Pass *pass, Builder *b, const Match *match) {
    const ValueId key = match->pattern.key;
    Strided found;
    const StrideNeeds needs =
        operand_needs(pass, match->stored, match->pattern.is_key_transposed, true);
    if (!match->pattern.is_key_transposed) return find_rows(pass, key, needs);
    if (strided_find(&pass->uses, key, needs, &found)) {
        strided_transpose(&found);
        return found;
    }
    Dimensions order = {shape_of(b, key).rank};
    for (int i = 0; i < order.count; i++)
        order.items[i] = i < order.count - 2 ? i : 2 * order.count - 3 - i;
    return strided_whole(b->graph,
                         build(b, "permute", ON(key), WITH({"dims", .dimensions = order})));
}

static Strided find_visible(const Pass *pass, Builder *b, const AttentionPattern *pattern) {
    if (pattern->mask_count == 0) return (Strided){NO_VALUE};
    if (pattern->mask_count == 1 && !pattern->masks->is_inverted)
        return find_rows(pass, pattern->masks->flags, (StrideNeeds){DATATYPE_BOOL});
    ValueId all = NO_VALUE;
    for (const KeyMask *each = pattern->masks; each < pattern->masks + pattern->mask_count;
         each++) {
        const ValueId flags =
            each->is_inverted ? unary(b, "logical_not", each->flags) : each->flags;
        all = all == NO_VALUE ? flags : binary(b, "logical_and", all, flags);
    }
    return strided_whole(b->graph, all);
}

// The result, seen as it is before the permute.
static Strided place_result(const Pass *pass, const Match *match, ValueId written) {
    const Strided permuted = strided_whole(pass->graph, written);
    Strided result = permuted;
    if (!match->permute) return result;
    Call call;
    row_describe(&call, pass->uses.graph, match->permute, NULL);
    result.shape = call.inputs[0].shape;
    for (int i = 0; i < result.shape.rank; i++)
        result.strides[op_dimension_at(&call, i, result.shape.rank)] = permuted.strides[i];
    return result;
}

static Status emit_match(const Pass *pass, Match *match) {
    const AttentionPattern *pattern = &match->pattern;
    const Datatype datatype = match->sizes.datatype;
    const Datatype computed = datatype_computed(datatype);
    Builder b = {pass->graph, pattern->last->origin};
    Strided stacks[STACK_COUNT] = {[BIAS_STACK] = {NO_VALUE}};
    stacks[QUERY_STACK] = in_type(
        &b, find_rows(pass, pattern->query, operand_needs(pass, match->stored, false, true)),
        datatype);
    stacks[KEY_STACK] = in_type(&b, find_keys(pass, &b, match), datatype);
    stacks[VALUE_STACK] = in_type(
        &b, find_rows(pass, pattern->value, operand_needs(pass, match->stored, false, false)),
        datatype);
    stacks[VISIBLE_STACK] = find_visible(pass, &b, pattern);
    if (pattern->bias != NO_VALUE)
        stacks[BIAS_STACK] =
            in_type(&b, find_rows(pass, pattern->bias, (StrideNeeds){computed}), computed);
    TRY(b.status);
    match->sizes.scale *= stacks[QUERY_STACK].factor * stacks[KEY_STACK].factor;

    const ValueType *wanted = type_of(pass, match->result);
    ValueId written = NO_VALUE;
    TRY(graph_add_typed_value(b.graph, "attention", (ValueType){datatype, wanted->shape},
                              &written));
    stacks[RESULT_STACK] = place_result(pass, match, written);
    const char *const origins[] = {pattern->first->origin, pattern->last->origin};
    TRY(emit_attention(b.graph, &(Node){.origin = b.origin, .origins = origins, .origin_count = 2},
                       &match->sizes, stacks));
    const ValueId result = cast(&b, written, wanted->datatype);
    TRY(b.status);
    return emit_alias(b.graph, b.origin, result, match->result);
}

static Status add_node(const Pass *pass, const Node *node) {
    Match match;
    if (find_match(pass, node, &match)) pass->ends[match.result] = node;
    const Node *end = node->outputs[0] == NO_VALUE ? NULL : pass->ends[node->outputs[0]];
    return end && find_match(pass, end, &match) ? emit_match(pass, &match)
                                                : graph_add_node(pass->graph, node);
}

static Status fuse(Graph *graph, const Graph *source, Kept kept, const Backend *backend,
                   const bool *is_trained) {
    TRY(graph_copy_values(graph, source));
    Pass pass = {graph, .backend = backend, .is_trained = is_trained,
                 .ends = (const Node **)calloc(source->value_count + 1, sizeof(Node *))};
    Status status = pass.ends ? uses_create(&pass.uses, source, kept) : fail_out_of_host_memory();
    for (size_t i = 0; status == STATUS_OK && i < source->node_count; i++)
        status = add_node(&pass, &source->nodes[i]);
    uses_free(&pass.uses);
    free((void *)pass.ends);
    return status;
}

Status graph_fuse_attention(Graph *graph, const Graph *source, Kept kept, const Backend *backend) {
    return fuse(graph, source, kept, backend, NULL);
}

Status graph_fuse_trained_attention(Graph *graph, const Graph *source, Kept kept,
                                    const Backend *backend) {
    bool *is_trained = graph_find_trained(source);
    const Status status =
        is_trained ? fuse(graph, source, kept, backend, is_trained) : fail_out_of_host_memory();
    free(is_trained);
    return status;
}
