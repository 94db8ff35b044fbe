#include "daemon/runtime/execute.h"

#include "daemon/runtime/replay.h"

typedef struct {
    const Plan *plan;
    char *const *bases;
} Run;

static void queue_copies(const Run *run, const Launch *launch) {
    for (size_t i = 0; i < run->plan->output_count; i++) {
        const Tensor from = launch_tensor(launch, run->plan->outputs[i].value);
        const Tensor to = plan_output(run->plan, run->bases, i);
        if (tensor_is_present(&from) && from.data != to.data && tensor_count(&from) > 0)
            launch->lane->backend->copy(launch->lane, to.data, from.data, tensor_bytes(&from));
    }
}

static void queue_all(Lane *lane, void *context) {
    const Run *run = context;
    const Graph *graph = &run->plan->graph;
    const Layout *layout = &run->plan->layout;
    Launch launch = {lane, graph, layout->locations, run->bases};
    for (unsigned i = 0; i < graph->node_count; i++) {
        const Node *node = &graph->nodes[i];
        if (node_is_view(graph, node)) continue;
        lane->position = i;
        launch.scratch = run->bases[BASE_ARENA] + layout->scratch_offsets[i];
        node->op->launch(&launch, node);
    }
    queue_copies(run, &launch);
}

bool plan_queue(Plan *plan, Lane *lane, char *const *bases) {
    Run run = {plan, bases};
    if (plan->literals)
        lane->backend->copy(lane, bases[BASE_ARENA], plan->literals, plan->layout.literal_bytes);
    Recording *recording = replay_find(plan, lane, bases, (Work){queue_all, &run});
    if (recording)
        lane->backend->replay(lane, recording);
    else
        queue_all(lane, &run);
    return recording != NULL;
}

Status plan_explain_fault(const Plan *plan, Fault fault) {
    const Node *node = &plan->graph.nodes[fault.position];
    return status_at(op_explain_fault(node->op->row, fault), node->origin);
}
