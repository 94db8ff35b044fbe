// Small graphs for the engine's tests, and a way to run their plans on the test's device.
#pragma once

#include "daemon/runtime/plan.h"
#include "tests/testing.h"

#define FLOATS(...)                                                                                \
    ((ValueType){DATATYPE_FP32, {COUNT_OF(((size_t[]){__VA_ARGS__})), {__VA_ARGS__}}})

ValueId add_input(Graph *graph, const char *name);
// Each adds a node of that operator, and returns its first output. Ports after `b` are left out.
ValueId add_binary(Graph *graph, const char *op, ValueId a, ValueId b);
ValueId add_unary(Graph *graph, const char *op, ValueId x);
ValueId add_reshape(Graph *graph, ValueId x, const char *pattern);
// Makes a builder's views reshapes, since a plan starts from the ops that users can name.
void name_views(Graph *graph);

// How many of the graph's nodes have an operator of that name.
size_t count_nodes(const Graph *graph, const char *op);

// The inputs' `same_as` are set here.
PlanRequest plan_request(const Graph *graph, InputSpec *inputs, const Output *outputs,
                         size_t output_count, const Objective *objective);
// That request's, on the test's device.
Plan *make_plan(const Graph *graph, InputSpec *inputs, const Output *outputs, size_t output_count,
                const Objective *objective);
// Adds the plan's prepared tensors to the request's inputs.
void prepare_inputs(const Plan *plan, Tensor *inputs);
// Runs it with fresh memory, and returns each output's values.
double **run_plan(Plan *plan, const Tensor *inputs);

// As run_call(), for a call that has no kernel of its own.
void run_call_as_graph(Call *call);
