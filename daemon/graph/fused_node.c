// The node that a group becomes.
#include "daemon/graph/group.h"

#include <stdlib.h>

static Status prepare(const Graph *graph, const Node *node, const Backend *backend, size_t *bytes) {
    (void)graph;
    *bytes = backend->fusion_scratch(backend, node->fusion);
    return STATUS_OK;
}

static void launch(const Launch *launch, const Node *node) {
    FusionCall call = {node->fusion, launch->scratch};
    for (size_t i = 0; i < node->input_count; i++)
        call.inputs[i] = launch_tensor(launch, node->inputs[i]).data;
    for (size_t i = 0; i < node->output_count; i++)
        call.outputs[i] = launch_tensor(launch, node->outputs[i]).data;
    launch->lane->backend->fusion(launch->lane, &call);
}

// Rules and composites work in FP32 on data of half types, and that does not count.
static bool is_coarse(const Terms *terms, const Group *group) {
    bool has_halves = false;
    for (const Known *each = group->known; each < group->known + group->known_count; each++) {
        const Term *term = &terms->items[each->use.term];
        has_halves |= datatype_is_half(term->datatype);
        if (term->datatype == DATATYPE_FP32 && term_is_value(terms, each->use.term) &&
            (each->is_loaded
                 ? term->count == group->count
                 : term->node && !term->node->is_implied && (term->count > 1 || group->count == 1)))
            return false;
    }
    return has_halves;
}

static int compare_nodes(const void *a, const void *b) {
    const Node *first = *(const Node *const *)a;
    const Node *second = *(const Node *const *)b;
    return (first > second) - (first < second);
}

enum { MOST_ORIGINS = MOST_KNOWN_TERMS + MAX_FUSION_OUTPUTS };

// In order, and each once. Returns how many there are.
static size_t list_origins(const Terms *terms, const Group *group, const char **origins) {
    const Node *nodes[MOST_ORIGINS];
    size_t count = 0;
    for (const Known *each = group->known; each < group->known + group->known_count; each++)
        if (!each->is_loaded && terms->items[each->use.term].node)
            nodes[count++] = terms->items[each->use.term].node;
    for (size_t i = 0; i < group->output_count; i++)
        nodes[count++] = terms->items[group->output_terms[i]].node;
    qsort((void *)nodes, count, sizeof *nodes, compare_nodes);
    size_t listed = 0;
    for (size_t i = 0; i < count; i++) {
        size_t seen = 0;
        while (seen < listed && origins[seen] != nodes[i]->origin) seen++;
        if (seen == listed) origins[listed++] = nodes[i]->origin;
    }
    return listed;
}

static const Instruction *copy_instructions(Pool *pool, const Group *group) {
    Instruction *copies =
        pool_copy(pool, group->instructions, group->instruction_count * sizeof *copies);
    for (size_t i = 0; copies && i < group->instruction_count; i++) {
        const double **parameters = &copies[i].operation.parameters;
        if (!*parameters) continue;
        *parameters = pool_copy(pool, *parameters, MAX_MAP_PARAMETERS * sizeof **parameters);
        if (!*parameters) return NULL;
    }
    return copies;
}

Status group_emit(Graph *graph, const Terms *terms, const Group *group) {
    static const Operator op = {"fused", .prepare = prepare, .launch = launch};
    ValueId values[MAX_FUSION_INPUTS];
    FusionInput inputs[MAX_FUSION_INPUTS];
    for (size_t i = 0; i < group->input_count; i++) {
        values[i] = group->inputs[i].term;
        inputs[i] = (FusionInput){terms->items[values[i]].datatype, group->inputs[i].access};
    }
    Pool *pool = &graph->pool;
    const Fusion fusion = {
        group->count,
        group->columns ? group->columns : group->longest_row,
        datatype_computed(group->precision),
        group->holds_rows,
        is_coarse(terms, group),
        copy_instructions(pool, group),
        group->instruction_count,
        pool_copy(pool, inputs, group->input_count * sizeof *inputs),
        group->input_count,
        pool_copy(pool, group->outputs, group->output_count * sizeof *group->outputs),
        group->output_count};
    Fusion *kept = pool_copy(pool, &fusion, sizeof fusion);
    if (!kept || !fusion.instructions || !fusion.inputs || !fusion.outputs)
        return fail_out_of_host_memory();
    const char *origins[MOST_ORIGINS] = {NULL};
    const size_t origin_count = list_origins(terms, group, origins);
    return graph_add_node(graph,
                          &(Node){&op, origins[0], values, group->input_count, group->output_terms,
                                  group->output_count, .origins = origins,
                                  .origin_count = origin_count, .fusion = kept});
}
