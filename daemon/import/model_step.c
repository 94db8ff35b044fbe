#include "daemon/import/model_step.h"

#include "daemon/graph/gradients_step.h"

#include <stdlib.h>

static bool read_version(const JsonDocument *document, const json_t *node, uint64_t *version) {
    const char *text = json_string_value(node);
    if (!text)
        return json_document_scalar(document, node, DATATYPE_UINT64, version) == STATUS_OK &&
               *version > 0 && *version <= INT64_MAX;
    *version = strcmp(text, "working") == 0 ? WORKING_WEIGHTS : NEWEST_VERSION;
    return *version == WORKING_WEIGHTS || strcmp(text, "newest") == 0 ||
           version_parse(text, version);
}

static Status read_parameters(Parameters parameters, ModelUse *use) {
    static const char *const keys[] = {"name", "version", NULL};
    TRY(json_check_keys(parameters.object, "parameter", keys));
    const json_t *version = json_member(parameters.object, "version");
    use->model = json_string_value(json_member(parameters.object, "name"));
    if (!use->model) return fail(STATUS_BAD_PARAMETER, "parameter \"name\" must name a model");
    TRY(status_about(name_check(use->model), "parameter", "name"));
    if (!version || read_version(parameters.document, version, &use->version)) return STATUS_OK;
    return fail(STATUS_BAD_PARAMETER,
                "parameter \"version\" must be a number from 1, \"newest\" or \"working\"");
}

Status model_step_find_use(Function *function, Parameters parameters, NetworkFinder finder,
                           uint64_t usual, const char *origin, ModelUse *use) {
    *use = (ModelUse){.version = usual, .origin = origin};
    TRY(read_parameters(parameters, use));
    size_t place = 0;
    while (place < function->use_count && (function->uses[place].version != use->version ||
                                           strcmp(function->uses[place].model, use->model) != 0))
        place++;
    if (place == function->use_count) {
        if (!finder.find) return fail(STATUS_NOT_FOUND, "there is no model \"%s\"", use->model);
        TRY(finder.find(finder.context, use->model, use->version, &use->network));
        TRY(function_add_use(function, *use));
    }
    *use = function->uses[place];
    return STATUS_OK;
}

static bool runs_model(const Function *function, const Node *node) {
    for (size_t i = 0; i < function->use_count; i++)
        if (function->uses[i].network->op == node->op) return true;
    return false;
}

// Returns whether a loss depends on it.
static bool mark_inputs(const Node *node, bool is_model, bool *feeds_loss) {
    bool is_reached = false;
    for (size_t i = 0; i < node->output_count; i++) is_reached |= feeds_loss[node->outputs[i]];
    if (node->op == &gradients_operator && node->inputs[0] != NO_VALUE)
        feeds_loss[node->inputs[0]] = true;
    if (!is_reached || node_is(node, "detach")) return false;
    for (size_t i = 0; i < node->input_count; i++) {
        const PortKind kind = is_model ? PORT_FLOAT : port_at(&node->op->inputs, i)->port.kind;
        if (node->inputs[i] != NO_VALUE && kind != PORT_INDEX && kind != PORT_FLAGS)
            feeds_loss[node->inputs[i]] = true;
    }
    return true;
}

static void spread_by_name(const json_t *steps, bool *is_differentiated) {
    const json_t *names[MAX_MODEL_STEPS];
    size_t count = 0;
    for (size_t i = 0; i < json_array_size(steps); i++) {
        const json_t *step = json_array_get(steps, i);
        if (strcmp(json_string_value(json_member(step, "op")), MODEL_STEP) == 0)
            names[count++] = json_member(json_member(step, "parameters"), "name");
    }
    for (size_t i = 0; i < count; i++)
        for (size_t k = 0; k < count && !is_differentiated[i]; k++)
            is_differentiated[i] = is_differentiated[k] && json_equal(names[i], names[k]);
}

Status model_steps_find_differentiated(const Function *function, const json_t *steps,
                                       bool *is_differentiated) {
    const Graph *graph = &function->graph;
    bool *feeds_loss = calloc(graph->value_count + 1, sizeof *feeds_loss);
    if (!feeds_loss) return fail_out_of_host_memory();
    size_t step = 0;
    for (size_t i = 0; i < graph->node_count; i++) step += runs_model(function, &graph->nodes[i]);
    for (size_t i = 0; i < function->minimization_count; i++)
        feeds_loss[function->minimizations[i].loss] = true;
    for (size_t i = graph->node_count; i-- > 0;) {
        const bool is_model = runs_model(function, &graph->nodes[i]);
        const bool is_reached = mark_inputs(&graph->nodes[i], is_model, feeds_loss);
        if (is_model) is_differentiated[--step] = is_reached;
    }
    free(feeds_loss);
    spread_by_name(steps, is_differentiated);
    return STATUS_OK;
}
