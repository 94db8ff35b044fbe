// What follows from a published version's weights alone, and so need be computed only once: a copy
// in a half type, in another layout, or joined to others. Such a tensor is *prepared*.
#pragma once

#include "daemon/graph/simplify.h"

enum { MOST_PREPARED_SOURCES = 4 };

// How a tensor is prepared. Two with the same digest and the same sources are equal.
typedef struct {
    uint64_t digest[2];
    uint32_t sources[MOST_PREPARED_SOURCES]; // among the graph's inputs
    uint32_t source_count;
    ValueId value;
} Recipe;

// By value: whether it is a frozen input, or is only rearranged from such. NULL if memory is short.
bool *graph_find_frozen(const Graph *graph);

static inline bool node_is_frozen(const Node *node, const bool *is_frozen) {
    return node->outputs[0] != NO_VALUE && is_frozen[node->outputs[0]];
}

// Moves their nodes to the start, so that any node can be made to read any of them. Free the graph
// whatever the result.
Status graph_put_frozen_first(Graph *graph, const Graph *source);
// Lists what the rest of the graph reads of those, and no more of them than it has inputs. Free the
// list whatever the result.
Status graph_list_recipes(const Graph *graph, Kept kept, Recipe **recipes, size_t *count);
// Leaves only the nodes that prepare the wanted ones: all, if that is NULL. Free the graph whatever
// the result.
Status graph_keep_recipes(Graph *graph, const Graph *source, const Recipe *recipes, size_t count,
                          const bool *is_wanted);
// Makes their values the last inputs, and leaves nodes for graph_prune(). Free the graph whatever
// the result.
Status graph_take_as_inputs(Graph *graph, const Graph *source, const Recipe *recipes, size_t count);
