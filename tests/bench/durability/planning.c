// planning NODES
// Plans a chain of that many nodes with its gradient, and prints the best of a few times in
// seconds. The values have many sizes, and each lives until the gradient comes back to it.
#include "daemon/runtime/plan.h"
#include "daemon/system/clock.h"

#include <stdio.h>
#include <stdlib.h>

enum { TRIES = 3, NODES_PER_LINK = 4, WEIGHTS = 61 };

static Status add_node(Graph *graph, const char *name, ValueId a, ValueId b, ValueId *output) {
    const Operator *op = operator_find(name);
    const ValueId inputs[] = {a, b, NO_VALUE};
    TRY(graph_add_value(graph, name, output));
    return graph_add_node(graph, &(Node){op, name, inputs, op->inputs.count, output, 1});
}

static Status build(Graph *graph, InputSpec *inputs, size_t nodes, ValueId *loss) {
    for (size_t i = 0; i <= WEIGHTS; i++) {
        const Shape shape = i < WEIGHTS ? shape_vector(1 + 97 * i) : (Shape){0};
        inputs[i] = (InputSpec){"w", {DATATYPE_FP32, shape}, .is_trained = true, .same_as = i};
        TRY(graph_add_input(graph, "w", NULL, loss));
    }
    for (size_t link = 0; link < nodes / NODES_PER_LINK; link++) {
        ValueId value = (ValueId)(link * link % WEIGHTS);
        TRY(add_node(graph, "tanh", value, NO_VALUE, &value));
        TRY(add_node(graph, "mul", value, value, &value));
        TRY(add_node(graph, "mean", value, NO_VALUE, &value));
        TRY(add_node(graph, "add", *loss, value, loss));
    }
    return STATUS_OK;
}

static Status time_planning(Graph *graph, size_t nodes, Nanoseconds *best) {
    Backend *backend = NULL;
    InputSpec inputs[WEIGHTS + 1];
    Objective objective = {.optimizer = "none"};
    TRY(cpu_backend_open(&(CpuOptions){.threads = 1}, &backend));
    TRY(build(graph, inputs, nodes, &objective.loss));
    const PlanRequest request = {
        graph, 1, inputs, COUNT_OF(inputs), .objectives = &objective, .objective_count = 1};
    for (int i = 0; i < TRIES; i++) {
        Plan *plan = NULL;
        const Nanoseconds start = clock_now();
        const Status status = plan_create(&request, backend, &plan);
        const Nanoseconds time = clock_now() - start;
        plan_destroy(plan);
        TRY(status);
        if (i == 0 || time < *best) *best = time;
    }
    return STATUS_OK;
}

int main(int argc, char **argv) {
    Graph graph = {0};
    Nanoseconds best = 0;
    const Status status = argc == 2 ? time_planning(&graph, strtoull(argv[1], NULL, 10), &best)
                                    : fail(STATUS_BAD_REQUEST, "usage: planning NODES");
    graph_free(&graph);
    if (status == STATUS_OK)
        printf("%.9f\n", (double)best / SECOND);
    else
        fprintf(stderr, "%s\n", status_message());
    return status != STATUS_OK;
}
