#include "daemon/graph/second_copies.h"

#include "daemon/graph/operator.h"

#include <stdlib.h>

// By value: the position of the first node that is not frozen and reads it, itself or through
// frozen nodes, which may be limited to views. NULL if memory is short.
static size_t *find_first_readers(const Graph *graph, const bool *is_frozen, bool only_views) {
    size_t *readers = is_frozen ? calloc(graph->value_count + 1, sizeof *readers) : NULL;
    if (!readers) return NULL;
    for (size_t id = 0; id < graph->value_count; id++) readers[id] = graph->node_count;
    for (size_t position = graph->node_count; position-- > 0;) {
        const Node *node = &graph->nodes[position];
        const bool hands_on = node_is_frozen(node, is_frozen);
        if (hands_on && only_views && !node_is_view(graph, node)) continue;
        const size_t reader = hands_on ? readers[node->outputs[0]] : position;
        for (const ValueId *id = node->inputs; id < node->inputs + node->input_count; id++)
            if (*id != NO_VALUE) readers[*id] = min_size(readers[*id], reader);
    }
    return readers;
}

// `earliest` is by input.
static size_t keep_earliest(Recipe *recipes, size_t count, const size_t *readers,
                            size_t *earliest) {
    for (const Recipe *each = recipes; each < recipes + count; each++)
        for (size_t k = 0; k < each->source_count; k++)
            earliest[each->sources[k]] = min_size(earliest[each->sources[k]], readers[each->value]);
    size_t kept = 0;
    for (size_t i = 0; i < count; i++)
        if (readers[recipes[i].value] == earliest[recipes[i].sources[0]])
            recipes[kept++] = recipes[i];
    return kept;
}

Status graph_drop_second_copies(const Graph *graph, Recipe *recipes, size_t *count) {
    bool *is_frozen = graph_find_frozen(graph);
    size_t *readers = find_first_readers(graph, is_frozen, true);
    size_t *earliest = calloc(graph->input_count + 1, sizeof *earliest);
    const Status status = readers && earliest ? STATUS_OK : fail_out_of_host_memory();
    for (size_t i = 0; earliest && i < graph->input_count; i++) earliest[i] = SIZE_MAX;
    if (readers && earliest) *count = keep_earliest(recipes, *count, readers, earliest);
    free(is_frozen);
    free(readers);
    free(earliest);
    return status;
}

typedef struct {
    size_t deadline; // the position before which the node must run, or its own
    size_t position;
} Place;

static int compare_places(const void *left, const void *right) {
    const Place *a = left;
    const Place *b = right;
    if (a->deadline != b->deadline) return a->deadline < b->deadline ? -1 : 1;
    return (a->position > b->position) - (a->position < b->position);
}

static Status add_by_deadline(Graph *graph, const Graph *source, const bool *is_frozen,
                              const size_t *readers, Place *places) {
    if (!readers || !places) return fail_out_of_host_memory();
    for (size_t i = 0; i < source->node_count; i++) {
        const Node *node = &source->nodes[i];
        places[i] = (Place){node_is_frozen(node, is_frozen) ? readers[node->outputs[0]] : i, i};
    }
    qsort(places, source->node_count, sizeof *places, compare_places);
    for (size_t i = 0; i < source->node_count; i++)
        TRY(graph_add_node(graph, &source->nodes[places[i].position]));
    return STATUS_OK;
}

Status graph_put_frozen_last(Graph *graph, const Graph *source) {
    TRY(graph_copy_values(graph, source));
    bool *is_frozen = graph_find_frozen(source);
    size_t *readers = find_first_readers(source, is_frozen, false);
    Place *places = calloc(source->node_count + 1, sizeof *places);
    const Status status = add_by_deadline(graph, source, is_frozen, readers, places);
    free(is_frozen);
    free(readers);
    free(places);
    return status;
}
