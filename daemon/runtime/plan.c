#include "daemon/runtime/plan.h"

#include "daemon/graph/constants.h"
#include "daemon/graph/join_proof.h"
#include "daemon/runtime/optimize.h"
#include "daemon/runtime/replay.h"

#include <stdlib.h>
#include <string.h>

ValueId *plan_request_values(const PlanRequest *request) {
    ValueId *values = calloc(request->output_count + 1, sizeof *values);
    for (size_t i = 0; values && i < request->output_count; i++)
        values[i] = request->outputs[i].value;
    return values;
}

static Status specialize(Graph *graph, const PlanRequest *request) {
    ValueId *kept = plan_request_values(request);
    if (!kept) return fail_out_of_host_memory();
    const Specialization specialization = {request->inputs, request->input_count, kept,
                                           request->output_count, request->symbols};
    const Status status = graph_specialize(graph, request->graph, &specialization);
    free(kept);
    return status;
}

static Status differentiate(Plan *plan, const PlanRequest *request) {
    Graph forward = plan->graph;
    plan->graph = (Graph){0};
    ValueId *gradients = calloc(forward.input_count + 1, sizeof *gradients);
    plan->trained = calloc(forward.input_count + 1, sizeof *plan->trained);
    const Status status = gradients && plan->trained
                              ? graph_differentiate(&plan->graph, &forward, request->objectives,
                                                    request->objective_count, gradients)
                              : fail_out_of_host_memory();
    for (size_t i = 0; status == STATUS_OK && i < forward.input_count; i++) {
        if (gradients[i] == NO_VALUE) continue;
        plan->trained[plan->trained_count++] = i;
        plan->outputs[plan->output_count++] = (Output){gradients[i], KEPT_FOR_UPDATE};
    }
    free(gradients);
    graph_free(&forward);
    return status;
}

// Nobody reads a witness, and it has to be computed all the same.
static Status guard(Plan *plan, const JoinProof *proof) {
    const size_t count = proof->padding.guard_count;
    ValueId *witnesses = calloc(count + 1, sizeof *witnesses);
    const Status status =
        witnesses ? join_proof_guard(proof, &plan->graph, witnesses) : fail_out_of_host_memory();
    for (size_t i = 0; status == STATUS_OK && i < count; i++)
        plan->outputs[plan->output_count++] = (Output){witnesses[i], KEPT_FOR_UPDATE};
    free(witnesses);
    return status;
}

static Status allocate(Backend *backend, size_t most_outputs, Plan **created) {
    Plan *plan = *created = calloc(1, sizeof *plan);
    if (!plan) return fail_out_of_host_memory();
    plan->backend = backend;
    plan->outputs = calloc(most_outputs + 1, sizeof(Output));
    return plan->outputs ? STATUS_OK : fail_out_of_host_memory();
}

static Status begin(const PlanRequest *request, Backend *backend, Plan **created) {
    const size_t guards = request->padded ? request->padded->padding.guard_count : 0;
    TRY(allocate(backend, request->output_count + request->input_count + guards, created));
    Plan *plan = *created;
    for (; plan->output_count < request->output_count; plan->output_count++)
        plan->outputs[plan->output_count] = request->outputs[plan->output_count];

    TRY(specialize(&plan->graph, request));
    if (request->padded) TRY(guard(plan, request->padded));
    if (!request->symbols) TRY(plan_narrow(plan));
    if (request->objective_count == 0) return STATUS_OK;
    if (!request->symbols) TRY(plan_optimize_before_gradients(plan));
    return differentiate(plan, request);
}

static Status lay_out(Plan *plan) {
    const Graph *graph = &plan->graph;
    for (size_t i = 0; i < graph->node_count; i++)
        plan->launch_count += !node_is_view(graph, &graph->nodes[i]);
    return layout_create(&plan->layout, graph, plan->outputs, plan->output_count, plan->backend);
}

Status plan_create(const PlanRequest *request, Backend *backend, Plan **created) {
    TRY(begin(request, backend, created));
    if (request->symbols) return STATUS_OK;
    TRY(plan_optimize(*created));
    return lay_out(*created);
}

Status plan_create_preparation(const Plan *plan, const bool *is_wanted, Plan **created) {
    TRY(allocate(plan->backend, plan->recipe_count, created));
    Plan *made = *created;
    for (size_t i = 0; i < plan->recipe_count; i++)
        if (is_wanted[i])
            made->outputs[made->output_count++] = (Output){plan->recipes[i].value, KEPT_AS_TENSOR};
    TRY(graph_keep_recipes(&made->graph, &plan->preparation, plan->recipes, plan->recipe_count,
                           is_wanted));
    return lay_out(made);
}

// One that nothing reads must be valid all the same.
Status plan_load_literals(Plan *plan) {
    if (plan->layout.literal_bytes == 0) return graph_check_literals(&plan->graph);
    plan->literals = calloc(plan->layout.literal_bytes, 1);
    if (!plan->literals) return fail_out_of_host_memory();
    for (ValueId id = 0; id < plan->graph.value_count; id++) {
        if (plan->graph.values[id].kind != VALUE_LITERAL) continue;
        const size_t offset = plan->layout.locations[id].offset;
        char *to = offset == NOWHERE ? NULL : plan->literals + offset;
        TRY(graph_read_literal(&plan->graph, id, to));
    }
    return STATUS_OK;
}

size_t plan_bytes(const Plan *plan) {
    const Graph *graph = &plan->graph;
    const size_t for_each_port = sizeof(Output) + sizeof(Location) + 2 * sizeof(size_t);
    return sizeof *plan + graph_bytes(graph) + graph_bytes(&plan->preparation) +
           kernel_set_bytes(&plan->kernels) + plan->layout.literal_bytes +
           graph->value_count * sizeof(Location) +
           graph->node_count * (sizeof(size_t) + sizeof(uint32_t)) +
           plan->recipe_count * sizeof(Recipe) +
           (graph->input_count + plan->output_count) * for_each_port;
}

void plan_destroy(Plan *plan) {
    if (!plan) return;
    replays_free(plan);
    kernel_set_free(&plan->kernels);
    graph_free(&plan->graph);
    graph_free(&plan->preparation);
    layout_free(&plan->layout);
    free(plan->outputs);
    free(plan->trained);
    free(plan->recipes);
    free(plan->literals);
    free(plan);
}
