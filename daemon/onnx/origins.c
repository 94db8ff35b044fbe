#include "daemon/onnx/origins.h"

#include <stdio.h>
#include <stdlib.h>

// `sources` has, by wire, the name of the first of the network's inputs whose data reaches it.
static const char *source_of(const WiredNode *wired, const char *const *sources, size_t first,
                             size_t end) {
    for (size_t i = first; i < min_size(end, wired->node->input_count); i++)
        if (wired->inputs[i] != NO_WIRE && !has_input(wired->rule->unread, i) &&
            sources[wired->inputs[i]])
            return sources[wired->inputs[i]];
    return NULL;
}

static const char *describe(Pool *pool, const WiredNode *wired, const char *const *sources) {
    const OnnxNode *node = wired->node;
    const char *name = *node->name ? node->name : node->outputs[0];
    const size_t indices = wired->rule->indices;
    const char *source = indices > 0 ? source_of(wired, sources, indices, indices + 1) : NULL;
    char origin[320];
    if (source)
        snprintf(origin, sizeof origin, "node \"%.160s\" (%s by \"%.64s\")", name,
                 wired->rule->op_type, source);
    else
        snprintf(origin, sizeof origin, "node \"%.160s\" (%s)", name, wired->rule->op_type);
    return pool_copy_text(pool, origin, strlen(origin));
}

static Status run(Blueprint *blueprint, const Wiring *wiring, const char **sources) {
    if (!sources) return fail_out_of_host_memory();
    for (size_t i = 0; i < wiring->input_count; i++)
        sources[blueprint->inputs[i]] = wiring->inputs[i]->name;
    BlueprintNode *next = blueprint->nodes;
    for (const WiredNode *each = wiring->nodes; each < wiring->nodes + wiring->node_count; each++) {
        if (!each->rule->translate) continue;
        const char *source = source_of(each, sources, 0, SIZE_MAX);
        for (size_t i = 0; i < each->node->output_count; i++)
            if (each->outputs[i] != NO_WIRE) sources[each->outputs[i]] = source;
        next->origin = describe(&blueprint->pool, each, sources);
        if (!next++->origin) return fail_out_of_host_memory();
    }
    return STATUS_OK;
}

Status describe_nodes(Blueprint *blueprint, const Wiring *wiring) {
    const char **sources = (const char **)calloc(wiring->wire_count + 1, sizeof *sources);
    const Status status = run(blueprint, wiring, sources);
    free((void *)sources);
    return status;
}
