#include "daemon/graph/simplify.h"

#include <stdlib.h>

static bool is_needed(const Node *node, const bool *is_used) {
    for (size_t i = 0; i < node->output_count; i++)
        if (node->outputs[i] != NO_VALUE && is_used[node->outputs[i]]) return true;
    return false;
}

static Status prune(Graph *graph, const Graph *source, Kept kept, bool *is_used) {
    for (size_t i = 0; i < kept.count; i++) is_used[kept.items[i]] = true;
    for (size_t position = source->node_count; position-- > 0;) {
        const Node *node = &source->nodes[position];
        if (!is_needed(node, is_used)) continue;
        for (size_t i = 0; i < node->input_count; i++)
            if (node->inputs[i] != NO_VALUE) is_used[node->inputs[i]] = true;
    }
    for (const Node *node = source->nodes; node < source->nodes + source->node_count; node++)
        if (is_needed(node, is_used)) TRY(graph_add_node(graph, node));
    return STATUS_OK;
}

Status graph_prune(Graph *graph, const Graph *source, Kept kept) {
    TRY(graph_copy_values(graph, source));
    bool *is_used = calloc(source->value_count + 1, sizeof *is_used);
    const Status status = is_used ? prune(graph, source, kept, is_used) : fail_out_of_host_memory();
    free(is_used);
    return status;
}
