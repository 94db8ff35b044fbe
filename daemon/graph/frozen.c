#include "daemon/graph/frozen.h"

#include "protocol/array.h"

#include <stdlib.h>
#include <xxhash.h>

// None of these depends on a call's lengths, so a weight has few prepared copies.
static bool only_rearranges(const Graph *graph, const Node *node) {
    return node_is_view(graph, node) || node_is(node, "cast") || node_is(node, "permute") ||
           node_is(node, "concat");
}

// NOLINTBEGIN(clang-analyzer-security.ArrayBound): each array has every value
bool *graph_find_frozen(const Graph *graph) {
    bool *is_frozen = calloc(graph->value_count + 1, sizeof *is_frozen);
    for (size_t i = 0; is_frozen && i < graph->input_count; i++)
        is_frozen[graph->inputs[i]] = graph->values[graph->inputs[i]].is_frozen;
    for (size_t position = 0; is_frozen && position < graph->node_count; position++) {
        const Node *node = &graph->nodes[position];
        bool follows =
            node->input_count > 0 && node->output_count == 1 && graph_has(graph, node->outputs[0]);
        for (size_t i = 0; follows && i < node->input_count; i++)
            follows = !graph_has(graph, node->inputs[i]) || is_frozen[node->inputs[i]];
        if (follows) is_frozen[node->outputs[0]] = only_rearranges(graph, node);
    }
    return is_frozen;
}

Status graph_put_frozen_first(Graph *graph, const Graph *source) {
    TRY(graph_copy_values(graph, source));
    bool *is_frozen = graph_find_frozen(source);
    Status status = is_frozen ? STATUS_OK : fail_out_of_host_memory();
    for (int round = 0; round < 2; round++)
        for (size_t i = 0; status == STATUS_OK && i < source->node_count; i++)
            if (node_is_frozen(&source->nodes[i], is_frozen) == (round == 0))
                status = graph_add_node(graph, &source->nodes[i]);
    free(is_frozen);
    return status;
}

static void digest(Recipe *recipe, const void *bytes, size_t count) {
    const XXH128_hash_t more = XXH3_128bits(bytes, count);
    const uint64_t words[] = {recipe->digest[0], recipe->digest[1], more.low64, more.high64};
    const XXH128_hash_t hash = XXH3_128bits(words, sizeof words);
    recipe->digest[0] = hash.low64;
    recipe->digest[1] = hash.high64;
}

static void digest_type(Recipe *recipe, const ValueType *type) {
    digest(recipe, &type->datatype, sizeof type->datatype);
    digest(recipe, type->shape.dims, (size_t)type->shape.rank * sizeof *type->shape.dims);
}

// With too many sources, or one that has no recipe, it has none.
static Recipe recipe_of(const Graph *graph, const Node *node, const Recipe *recipes) {
    Recipe recipe = {.value = node->outputs[0]};
    digest(&recipe, node->op->name, strlen(node->op->name));
    digest(&recipe, node->attributes, node->attribute_count * sizeof *node->attributes);
    digest_type(&recipe, graph_type(graph, recipe.value));
    for (size_t i = 0; i < node->input_count; i++) {
        if (!graph_has(graph, node->inputs[i])) continue;
        const Recipe *part = &recipes[node->inputs[i]];
        if (part->source_count == 0 ||
            recipe.source_count + part->source_count > MOST_PREPARED_SOURCES)
            return (Recipe){0};
        digest(&recipe, part->digest, sizeof part->digest);
        for (size_t k = 0; k < part->source_count; k++)
            recipe.sources[recipe.source_count++] = part->sources[k];
    }
    return recipe;
}

static void find_recipes(const Graph *graph, const bool *is_frozen, Recipe *recipes) {
    for (uint32_t i = 0; i < graph->input_count; i++) {
        const ValueId id = graph->inputs[i];
        if (!is_frozen[id]) continue;
        recipes[id] = (Recipe){.sources = {i}, .source_count = 1, .value = id};
        digest_type(&recipes[id], graph_type(graph, id));
    }
    for (const Node *node = graph->nodes; node < graph->nodes + graph->node_count; node++)
        if (node_is_frozen(node, is_frozen))
            recipes[node->outputs[0]] = recipe_of(graph, node, recipes);
}

static Status list(const Graph *graph, Kept kept, const Recipe *all, bool *is_needed,
                   Recipe **recipes, size_t *count) {
    for (size_t i = 0; i < kept.count; i++) is_needed[kept.items[i]] = true;
    for (size_t position = graph->node_count; position-- > 0;) {
        const Node *node = &graph->nodes[position];
        const ValueId id = node->outputs[0];
        const bool has_recipe = id != NO_VALUE && all[id].source_count > 0;
        if (has_recipe && !is_needed[id]) continue;
        if (has_recipe && !node_is_view(graph, node) && *count < graph->input_count) {
            TRY(ARRAY_APPEND(*recipes, *count, all[id]));
            continue;
        }
        for (size_t i = 0; i < node->input_count; i++)
            if (node->inputs[i] != NO_VALUE) is_needed[node->inputs[i]] = true;
    }
    return STATUS_OK;
}
// NOLINTEND(clang-analyzer-security.ArrayBound)

Status graph_list_recipes(const Graph *graph, Kept kept, Recipe **recipes, size_t *count) {
    bool *is_frozen = graph_find_frozen(graph);
    bool *is_needed = calloc(graph->value_count + 1, sizeof *is_needed);
    Recipe *all = calloc(graph->value_count + 1, sizeof *all);
    if (is_frozen && all) find_recipes(graph, is_frozen, all);
    const Status status = is_frozen && is_needed && all
                              ? list(graph, kept, all, is_needed, recipes, count)
                              : fail_out_of_host_memory();
    free(is_frozen);
    free(is_needed);
    free(all);
    return status;
}

Status graph_keep_recipes(Graph *graph, const Graph *source, const Recipe *recipes, size_t count,
                          const bool *is_wanted) {
    ValueId *values = calloc(count + 1, sizeof *values);
    if (!values) return fail_out_of_host_memory();
    Kept kept = {values};
    for (size_t i = 0; i < count; i++)
        if (!is_wanted || is_wanted[i]) values[kept.count++] = recipes[i].value;
    const Status status = graph_prune(graph, source, kept);
    free(values);
    return status;
}

Status graph_take_as_inputs(Graph *graph, const Graph *source, const Recipe *recipes,
                            size_t count) {
    TRY(graph_copy_values(graph, source));
    for (const Recipe *each = recipes; each < recipes + count; each++) {
        graph->values[each->value].kind = VALUE_INPUT;
        graph->values[each->value].index = (uint32_t)graph->input_count;
        TRY(ARRAY_APPEND(graph->inputs, graph->input_count, each->value));
    }
    for (const Node *node = source->nodes; node < source->nodes + source->node_count; node++)
        if (node->outputs[0] == NO_VALUE || graph->values[node->outputs[0]].kind != VALUE_INPUT)
            TRY(graph_add_node(graph, node));
    return STATUS_OK;
}
