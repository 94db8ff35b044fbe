#include "daemon/onnx/translate.h"

#include "daemon/graph/constants.h"
#include "daemon/onnx/corrections.h"
#include "daemon/onnx/matrix_reads.h"

#include <stdlib.h>

typedef struct {
    const Blueprint *blueprint;
    Draft draft;
    ValueId *values;  // by wire
    size_t corrected; // how many of the corrections are done
} Translation;

// A list for a node's ports, in which a rule may look up any that it has.
static ValueId *absent_ports(Draft *draft, size_t count) {
    count = max_size(count, MAX_FIXED_PORTS);
    ValueId *ports = pool_allocate(&draft->pool, count * sizeof *ports);
    for (size_t i = 0; ports && i < count; i++) ports[i] = NO_VALUE;
    return ports;
}

static ValueId apply_rule(Builder *b, const Step *s, ValueId *in) {
    const Datatype datatype = datatype_of(b, in[0]);
    const bool widens = s->node->rule->widens && datatype_is_half(datatype);
    for (size_t i = 0; widens && i < s->node->input_count; i++) in[i] = widen(b, in[i]);
    const ValueId result = s->node->rule->translate(b, s);
    return widens ? cast(b, result, datatype) : result;
}

static void apply_with_corrections(Translation *translation, Builder *b, const Step *s,
                                   ValueId *in) {
    const Blueprint *blueprint = translation->blueprint;
    const Correction *all = blueprint->corrections;
    const size_t first = translation->corrected;
    size_t end = first;
    for (; end < blueprint->correction_count &&
           &blueprint->nodes[all[end].read->last_node] == s->node;
         end++)
        in[all[end].read->input] = correct_input(b, s, &all[end], translation->values);
    if (!has_failed(b)) s->out[0] = apply_rule(b, s, in);
    for (size_t i = first; i < end; i++)
        s->out[0] = correct_result(b, s, &all[i], translation->values);
    translation->corrected = end;
}

static Status translate_node(Translation *translation, const BlueprintNode *node) {
    Draft *draft = &translation->draft;
    ValueId *in = absent_ports(draft, node->input_count);
    ValueId *out = absent_ports(draft, node->output_count);
    if (!in || !out) return fail_out_of_host_memory();
    for (size_t i = 0; i < node->input_count; i++)
        if (node->inputs[i] != NO_WIRE) in[i] = translation->values[node->inputs[i]];

    Builder b = {&draft->graph, node->origin};
    apply_with_corrections(translation, &b, &(Step){translation->blueprint, node, draft, in, out},
                           in);
    TRY(b.status);

    for (size_t i = 0; i < node->output_count; i++) {
        if (node->outputs[i] == NO_WIRE) continue;
        if (out[i] == NO_VALUE) return fail(STATUS_UNSUPPORTED, "it has no output %zu", i);
        translation->values[node->outputs[i]] = out[i];
    }
    return STATUS_OK;
}

static Status add_sources(Translation *translation, const Node *node, const ValueType *types) {
    const Blueprint *blueprint = translation->blueprint;
    const Network *network = &blueprint->network;
    for (size_t i = 0; i < node->input_count; i++) {
        const void *data =
            i < network->input_count ? NULL : network->tensors[i - network->input_count].constant;
        TRY(draft_add_input(&translation->draft, node->inputs[i], &types[i], data,
                            &translation->values[blueprint->inputs[i]]));
    }
    for (size_t i = 0; i < blueprint->literal_count; i++) {
        const BlueprintLiteral *literal = &blueprint->literals[i];
        TRY(graph_add_data(&translation->draft.graph, NULL, literal->type, literal->data,
                           &translation->values[literal->wire]));
    }
    return STATUS_OK;
}

static Status run(Translation *translation, Graph *graph, const Node *node,
                  const ValueType *types) {
    const Blueprint *blueprint = translation->blueprint;
    TRY(add_sources(translation, node, types));
    for (size_t i = 0; i < blueprint->node_count; i++)
        TRY(status_at(translate_node(translation, &blueprint->nodes[i]),
                      blueprint->nodes[i].origin));
    ValueId *results = absent_ports(&translation->draft, node->output_count);
    if (!results) return fail_out_of_host_memory();
    for (size_t i = 0; i < node->output_count; i++)
        results[i] = translation->values[blueprint->outputs[i]];
    Node whole = *node;
    whole.precision = blueprint->network.precision;
    return draft_commit(&translation->draft, graph, &whole, results);
}

Status translate(const Blueprint *blueprint, Graph *graph, const Node *node,
                 const ValueType *types) {
    Translation translation = {blueprint,
                               .values = calloc(blueprint->wire_count + 1, sizeof(ValueId))};
    const Status status =
        translation.values ? run(&translation, graph, node, types) : fail_out_of_host_memory();
    draft_free(&translation.draft);
    free(translation.values);
    return status;
}
