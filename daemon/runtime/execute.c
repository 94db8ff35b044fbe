#include "daemon/runtime/execute.h"

#include "daemon/runtime/guess.h"
#include "daemon/runtime/replay.h"
#include "daemon/scheduler/policy.h"

#include <math.h>

typedef struct {
    const Plan *plan;
    char *const *bases;
    int64_t *stamps; // may be NULL
} Run;

static void queue_copies(const Run *run, const Launch *launch) {
    for (size_t i = 0; i < run->plan->output_count; i++) {
        const Tensor from = launch_tensor(launch, run->plan->outputs[i].value);
        const Tensor to = plan_output(run->plan, run->bases, i);
        if (tensor_is_present(&from) && from.data != to.data && tensor_count(&from) > 0)
            launch->lane->backend->copy(launch->lane, to.data, from.data, tensor_bytes(&from));
    }
}

static Launch launch_of(const Run *run, Lane *lane) {
    return (Launch){lane, &run->plan->graph, run->plan->layout.locations, run->bases};
}

static void queue_node(const Run *run, Launch *launch, unsigned index) {
    const Node *node = &launch->graph->nodes[index];
    launch->lane->position = index;
    launch->scratch = run->bases[BASE_ARENA] + run->plan->layout.scratch_offsets[index];
    Lane *lane = launch->lane;
    if (run->stamps) lane->backend->stamp(lane, &run->stamps[2 * (size_t)index]);
    node->op->launch(launch, node);
    if (run->stamps) lane->backend->stamp(lane, &run->stamps[2 * (size_t)index + 1]);
}

static void queue_all(Lane *lane, void *context) {
    const Run *run = context;
    const Graph *graph = &run->plan->graph;
    Launch launch = launch_of(run, lane);
    const uint32_t *joins = run->plan->layout.joins;
    for (unsigned i = 0, join = 0; i < graph->node_count; i++) {
        if (node_is_view(graph, &graph->nodes[i])) continue;
        // A profile times each node by itself.
        const bool runs_aside = joins[i] > 0 && !run->stamps;
        if (runs_aside) lane->backend->branch(lane, BRANCH_BEGIN);
        queue_node(run, &launch, i);
        if (runs_aside) {
            lane->backend->branch(lane, BRANCH_END);
            join = joins[i];
        } else if (join > 0 && i == join) {
            lane->backend->branch(lane, BRANCH_JOIN);
        }
    }
    queue_copies(run, &launch);
}

static void queue_literals(const Plan *plan, Lane *lane, char *const *bases) {
    if (plan->literals)
        lane->backend->copy(lane, bases[BASE_ARENA], plan->literals, plan->layout.literal_bytes);
}

bool plan_queue(Plan *plan, Lane *lane, char *const *bases) {
    Run run = {plan, bases};
    queue_literals(plan, lane, bases);
    Recording *recording = replay_find(plan, lane, bases, (Work){queue_all, &run});
    if (recording)
        lane->backend->replay(lane, recording);
    else
        queue_all(lane, &run);
    return recording != NULL;
}

// Many tiny launches may take a little longer, since they need their recording. The CPU's segments
// cost next to nothing, so it does not rely on a time that may be a guess.
bool plan_has_segments(const Plan *plan) {
    const Nanoseconds time = cost_time(&plan->cost);
    return (time > SLICE || plan->backend->is_host) &&
           (time > 5 * SLICE || time / (8 * MICROSECOND) > (Nanoseconds)plan->launch_count);
}

static Status end_segment(const Plan *plan, Lane *lane) {
    TRY(lane->backend->finish(lane));
    return lane->fault == NO_FAULT ? STATUS_OK
                                   : plan_explain_fault(plan, fault_from_word(lane->fault));
}

// From a recording, so that the device does not wait for the host between two stamps.
Status plan_run_timed(const Plan *plan, Lane *lane, char *const *bases, int64_t *stamps) {
    Backend *backend = lane->backend;
    Run run = {plan, bases, stamps};
    queue_literals(plan, lane, bases);
    Recording *recording = backend->record(lane, (Work){queue_all, &run});
    if (recording)
        backend->replay(lane, recording);
    else
        queue_all(lane, &run);
    const Status status = end_segment(plan, lane);
    if (recording) backend->forget(backend, recording);
    return status;
}

// On the CPU each node is a segment, since it is done once it has been queued.
static Status run_segments(const Run *run, Lane *lane) {
    const Plan *plan = run->plan;
    const Graph *graph = &plan->graph;
    const Interrupter *interrupter = lane->interrupter;
    Launch launch = launch_of(run, lane);
    double slowness = fmax((double)cost_time(&plan->cost) / fmax(plan->guessed_time, 1), 0.1);
    double guessed = 0;
    Nanoseconds start = clock_now();
    for (unsigned i = 0; i < graph->node_count; i++) {
        const Node *node = &graph->nodes[i];
        if (node_is_view(graph, node)) continue;
        const double more = guess_node(graph, node, plan->backend).time;
        if (guessed > 0 && (plan->backend->is_host || (guessed + more) * slowness > 2.0 * SLICE)) {
            TRY(end_segment(plan, lane));
            slowness = (slowness + (double)(clock_now() - start) / guessed) / 2;
            if (interrupter->is_due(interrupter->context))
                TRY(interrupter->attend(interrupter->context));
            guessed = 0;
            start = clock_now();
        }
        queue_node(run, &launch, i);
        guessed += more;
    }
    queue_copies(run, &launch);
    return end_segment(plan, lane);
}

Status plan_run_segments(const Plan *plan, Lane *lane, char *const *bases, int64_t *stamps,
                         const Interrupter *interrupter) {
    queue_literals(plan, lane, bases);
    lane->interrupter = interrupter;
    const Status status = run_segments(&(Run){plan, bases, stamps}, lane);
    lane->interrupter = NULL;
    return status;
}

Status plan_explain_fault(const Plan *plan, Fault fault) {
    const Node *node = &plan->graph.nodes[fault.position];
    // The user never saw the ports of such a node.
    if (node->is_implied && fault.kind == FAULT_BAD_INDEX)
        return status_at(fail(STATUS_BAD_DATA, "element %zu is an index out of range", fault.index),
                         node->origin);
    return status_at(op_explain_fault(node->op->row, fault), node->origin);
}
