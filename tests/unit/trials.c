#include "tests/unit/trials.h"

Trial made;
static Builder builder = {&made.graph};
Builder *const b = &builder;

void clear(void) {
    plan_destroy(made.plan);
    graph_free(&made.graph);
    made.plan = NULL;
    builder = (Builder){&made.graph};
}

ValueId given(Datatype datatype, Shape shape, double *values) {
    const size_t index = made.graph.input_count;
    const ValueId id = add_input(&made.graph, "input");
    made.specs[index] = (InputSpec){"input", {datatype, shape}};
    made.graph.values[id].type = made.specs[index].type;
    made.tensors[index] = upload(datatype, shape, values);
    return id;
}

ValueId random_input(Datatype datatype, Shape shape) {
    return given(datatype, shape, random_values(shape_count(&shape), -1, 1));
}

ValueId trained(ValueId id) {
    made.specs[made.graph.values[id].index].is_trained = true;
    return id;
}

ValueId frozen(ValueId id) {
    made.specs[made.graph.values[id].index].is_frozen = true;
    return id;
}

ValueId number(double value) {
    return constant(b, value, DATATYPE_FP32);
}

double **run_with(FusionPolicy policy, ValueId result) {
    assert_ok(b->status);
    name_views(&made.graph);
    bool trains = false;
    for (size_t i = 0; i < made.graph.input_count; i++) trains |= made.specs[i].is_trained;
    const Output output = {result, KEPT_AS_TENSOR};
    const Objective *objective = trains ? &(Objective){result, NULL, "test"} : NULL;
    plan_destroy(made.plan);
    device.backend->fusion_policy = policy;
    made.plan = make_plan(&made.graph, made.specs, &output, 1, objective);
    device.backend->fusion_policy = FUSE_LARGE;
    if (made.plan->recipe_count > 0) prepare_inputs(made.plan, made.tensors);
    return run_plan(made.plan, made.tensors);
}

double *check(ValueId result, size_t launches, double tolerance) {
    double **wanted = run_with(FUSE_NEVER, result);
    double **got = run_with(FUSE_LARGE, result);
    if (launches > 0) assert_int_equal(made.plan->launch_count, launches);
    for (size_t i = 0; i < made.plan->output_count; i++)
        for (size_t k = 0; k < shape_count(&plan_output_type(made.plan, i)->shape); k++)
            if (!(got[i][k] == wanted[i][k] || (isnan(got[i][k]) && isnan(wanted[i][k])) ||
                  fabs(got[i][k] - wanted[i][k]) <= tolerance * (1 + fabs(wanted[i][k]))))
                fail_test("output %zu has %.9g at %zu, and not %.9g", i, got[i][k], k,
                          wanted[i][k]);
    return got[0];
}

size_t nodes(const char *op) {
    return count_nodes(&made.plan->graph, op);
}
