#include "daemon/runtime/optimize.h"

#include "daemon/graph/epilogues.h"
#include "daemon/graph/fuse.h"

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

static Status run_passes(Plan *plan, Kept kept) {
    Graph *graph = &plan->graph;
    Graph made = {0};
    TRY(replace(graph, &made, graph_simplify(&made, graph, kept)));
    TRY(replace(graph, &made, graph_prune(&made, graph, kept)));
    TRY(replace(graph, &made, graph_fold_epilogues(&made, graph, kept, plan->backend->is_host)));
    return fuse(plan, kept);
}

Status plan_optimize(Plan *plan) {
    if (!is_worthwhile(&plan->graph, plan->backend)) return STATUS_OK;
    ValueId *kept = calloc(plan->output_count + 1, sizeof *kept);
    if (!kept) return fail_out_of_host_memory();
    for (size_t i = 0; i < plan->output_count; i++) kept[i] = plan->outputs[i].value;
    const Status status = run_passes(plan, (Kept){kept, plan->output_count});
    free(kept);
    return status;
}
