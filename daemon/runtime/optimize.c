#include "daemon/runtime/optimize.h"

#include "daemon/graph/attention.h"
#include "daemon/graph/channels_last.h"
#include "daemon/graph/convolution_epilogues.h"
#include "daemon/graph/epilogues.h"
#include "daemon/graph/fuse.h"
#include "daemon/graph/layers.h"
#include "daemon/graph/narrowing.h"
#include "daemon/graph/panels.h"
#include "daemon/graph/positions.h"
#include "daemon/graph/second_copies.h"
#include "daemon/graph/uses.h"
#include "daemon/graph/weight_casts.h"

#include <stdlib.h>

static bool is_worthwhile(const Graph *graph, const Backend *backend) {
    if (backend->fusion_policy != FUSE_LARGE) return backend->fusion_policy == FUSE_ALWAYS;
    for (size_t i = 0; i < graph->value_count; i++)
        if (shape_count(&graph->values[i].type.shape) >= LEAST_OPTIMIZED_ELEMENTS) return true;
    return false;
}

// Takes the new graph, whatever the status.
static Status replace(Graph *graph, Graph *made, Status status) {
    graph_free(status == STATUS_OK ? graph : made);
    if (status == STATUS_OK) *graph = *made;
    return status;
}

static Status list_kernels(Plan *plan, const Graph *graph) {
    Compiler *compiler = plan->backend->compiler;
    for (const Node *node = graph->nodes; node < graph->nodes + graph->node_count; node++) {
        if (!compiler || !node->fusion) continue;
        TRY(compiler_find(compiler));
        TRY(kernel_set_add(&plan->kernels, compiler, node->fusion));
    }
    return STATUS_OK;
}

// With no NVRTC, or too many kernels to compile, the plan stays unfused.
static Status fuse(Plan *plan, Kept kept) {
    Graph fused = {0};
    Status status = graph_fuse(&fused, &plan->graph, kept, plan->backend->is_host);
    if (status == STATUS_OK) status = list_kernels(plan, &fused);
    replace(&plan->graph, &fused, status);
    if (status != STATUS_OK) kernel_set_free(&plan->kernels);
    return status == STATUS_UNSUPPORTED || status == STATUS_TOO_LARGE ? STATUS_OK : status;
}

static Status prune(Graph *graph, Kept kept) {
    Graph made = {0};
    return replace(graph, &made, graph_prune(&made, graph, kept));
}

static Status narrow(Plan *plan, Kept kept) {
    Graph *graph = &plan->graph;
    Graph made = {0};
    TRY(replace(graph, &made, graph_narrow(&made, graph, kept)));
    return prune(graph, kept);
}

static bool has_node(const Graph *graph, const char *op) {
    for (size_t i = 0; i < graph->node_count; i++)
        if (node_is(&graph->nodes[i], op)) return true;
    return false;
}

static bool has_frozen_input(const Graph *graph) {
    for (size_t i = 0; i < graph->input_count; i++)
        if (graph->values[graph->inputs[i]].is_frozen) return true;
    return false;
}

static Status arrange_convolutions(Graph *graph, Kept kept, bool is_host) {
    Graph made = {0};
    TRY(replace(graph, &made, graph_put_channels_last(&made, graph, is_host)));
    TRY(prune(graph, kept));
    TRY(replace(graph, &made, graph_fold_into_convolutions(&made, graph, kept)));
    return prune(graph, kept);
}

static Status fuse_trained_attention(Plan *plan, Kept kept) {
    Graph *graph = &plan->graph;
    Graph made = {0};
    return replace(graph, &made, graph_fuse_trained_attention(&made, graph, kept, plan->backend));
}

// The update widens a gradient as it reads it.
static Status leave_gradients_narrow(Plan *plan) {
    Uses uses;
    const Status status = uses_create(&uses, &plan->graph, (Kept){0});
    for (size_t i = 1; status == STATUS_OK && i <= plan->trained_count; i++) {
        ValueId *gradient = &plan->outputs[plan->output_count - i].value;
        const Node *cast = writer_of(&uses, *gradient, "cast_grad");
        if (cast && node_widens_halves(&plan->graph, cast)) *gradient = cast->inputs[1];
    }
    uses_free(&uses);
    return status;
}

// All that comes before fusion.
static Status rewrite(Plan *plan, Kept kept) {
    Graph *graph = &plan->graph;
    const Backend *backend = plan->backend;
    const bool has_weights = has_frozen_input(graph);
    Graph made = {0};
    if (has_weights) TRY(replace(graph, &made, graph_simplify_positions(&made, graph, kept)));
    TRY(replace(graph, &made, graph_simplify(&made, graph, kept)));
    TRY(prune(graph, kept));
    if (graph_has_convolution(graph)) TRY(arrange_convolutions(graph, kept, backend->is_host));
    if (plan->trained_count > 0) TRY(replace(graph, &made, graph_join_weight_casts(&made, graph)));
    if (has_weights) TRY(replace(graph, &made, graph_put_frozen_first(&made, graph)));
    TRY(replace(graph, &made, graph_fold_epilogues(&made, graph, kept, backend->is_host)));
    if (has_weights)
        TRY(replace(graph, &made, graph_join_layers(&made, graph, kept, backend->is_host)));
    if (has_weights && backend->is_host)
        TRY(replace(graph, &made, graph_pack_products(&made, graph)));
    const bool may_attend = has_node(graph, "softmax");
    if (may_attend) TRY(replace(graph, &made, graph_fuse_attention(&made, graph, kept, backend)));
    if (has_weights || may_attend) TRY(replace(graph, &made, graph_simplify(&made, graph, kept)));
    return has_weights || may_attend ? prune(graph, kept) : STATUS_OK;
}

// The CPU's gradients want every weight in another layout, which would double what a version takes.
static bool spares_copies(const Plan *plan) {
    return plan->backend->is_host && plan->trained_count > 0;
}

static Status split_off_preparation(Plan *plan, Kept kept) {
    Graph *graph = &plan->graph;
    TRY(graph_list_recipes(graph, kept, &plan->recipes, &plan->recipe_count));
    if (plan->recipe_count == 0) return STATUS_OK;
    if (spares_copies(plan))
        TRY(graph_drop_second_copies(graph, plan->recipes, &plan->recipe_count));
    TRY(graph_keep_recipes(&plan->preparation, graph, plan->recipes, plan->recipe_count, NULL));
    Graph made = {0};
    TRY(replace(graph, &made,
                graph_take_as_inputs(&made, graph, plan->recipes, plan->recipe_count)));
    TRY(prune(graph, kept));
    return spares_copies(plan) ? replace(graph, &made, graph_put_frozen_last(&made, graph))
                               : STATUS_OK;
}

static Status optimize(Plan *plan, Kept kept) {
    TRY(rewrite(plan, kept));
    if (has_frozen_input(&plan->graph)) TRY(split_off_preparation(plan, kept));
    return fuse(plan, kept);
}

static Status with_outputs_kept(Plan *plan, Status (*passes)(Plan *plan, Kept kept)) {
    ValueId *kept = calloc(plan->output_count + 1, sizeof *kept);
    if (!kept) return fail_out_of_host_memory();
    for (size_t i = 0; i < plan->output_count; i++) kept[i] = plan->outputs[i].value;
    const Status status = passes(plan, (Kept){kept, plan->output_count});
    free(kept);
    return status;
}

Status plan_narrow(Plan *plan) {
    return graph_has_lower_precision(&plan->graph) ? with_outputs_kept(plan, narrow) : STATUS_OK;
}

Status plan_optimize_before_gradients(Plan *plan) {
    return has_node(&plan->graph, "softmax") && is_worthwhile(&plan->graph, plan->backend)
               ? with_outputs_kept(plan, fuse_trained_attention)
               : STATUS_OK;
}

Status plan_optimize(Plan *plan) {
    if (!is_worthwhile(&plan->graph, plan->backend)) return STATUS_OK;
    TRY(leave_gradients_narrow(plan));
    return with_outputs_kept(plan, optimize);
}
