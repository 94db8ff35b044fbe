// Optimised plans beside those that are not. TENSORD_TEST_GRAPHS sets how many are random, and
// TENSORD_TEST_SEED the first one's seed.
#include "daemon/graph/builder.h"
#include "tests/unit/device.h"
#include "tests/unit/random_graph.h"

#include <string.h>

static size_t setting(const char *name, size_t usual) {
    const char *text = getenv(name);
    return text ? strtoul(text, NULL, 10) : usual;
}

static Tensor *random_inputs(const RandomGraph *made) {
    Tensor *inputs = host_array(made->graph.input_count + 1, sizeof *inputs);
    for (size_t i = 0; i < made->graph.input_count; i++) {
        const ValueType *type = &made->specs[i].type;
        const size_t count = shape_count(&type->shape);
        double *values = random_values(count, -1, 1);
        for (size_t k = 0; type->datatype == DATATYPE_BOOL && k < count; k++)
            values[k] = values[k] > 0;
        inputs[i] = upload(type->datatype, type->shape, values);
    }
    return inputs;
}

static double largest_of(const double *values, size_t count) {
    double largest = 0;
    for (size_t i = 0; i < count; i++) largest = fmax(largest, fabs(values[i]));
    return largest;
}

static double tolerance_of(Datatype datatype) {
    if (datatype == DATATYPE_FP64) return 1e-12;
    if (datatype == DATATYPE_FP32) return 2e-5;
    return datatype == DATATYPE_FP16 ? 0.01 : 0.08;
}

// A value's terms are near 1, and those of its gradient near 1 over its count. They may cancel.
static void expect_alike(const Plan *plan, Datatype datatype, double **got, double **wanted) {
    for (size_t i = 0; i < plan->output_count; i++) {
        const size_t count = shape_count(&plan_output_type(plan, i)->shape);
        const bool is_gradient = plan->outputs[i].keeping == KEPT_FOR_UPDATE;
        const double scale =
            fmax(largest_of(wanted[i], count), is_gradient ? 0.1 / (double)count : 1);
        for (size_t k = 0; k < count; k++) {
            if (fabs(got[i][k] - wanted[i][k]) <= tolerance_of(datatype) * scale) continue;
            report_mismatch("output %zu has %.9g at %zu of %zu, and unfused %.9g", i, got[i][k], k,
                            count, wanted[i][k]);
            break;
        }
    }
}

static Tensor *moved(const Tensor *inputs, size_t count) {
    Tensor *copies = host_array(count + 1, sizeof *copies);
    device.misalignment = 1;
    for (size_t i = 0; i < count; i++)
        copies[i] = upload_bytes(inputs[i].datatype, inputs[i].shape, download_bytes(&inputs[i]));
    device.misalignment = 0;
    return copies;
}

static void check_random_graph(size_t seed, size_t launches[2]) {
    static RandomGraph made;
    const Datatype datatype = float_types[seed / 2 % FLOAT_TYPE_COUNT];
    make_random_graph(&made, seed, datatype);
    describe_case("seed %zu, %s", seed, datatype_name(datatype));
    Plan *plain = plan_random_graph(&made, FUSE_NEVER);
    Plan *fused = plan_random_graph(&made, FUSE_ALWAYS);
    const Tensor *inputs = random_inputs(&made);
    double **got = run_plan(fused, inputs);
    expect_alike(fused, datatype, got, run_plan(plain, inputs));
    double **again = run_plan(fused, moved(inputs, made.graph.input_count));
    for (size_t i = 0; i < fused->output_count; i++)
        if (memcmp(got[i], again[i],
                   shape_count(&plan_output_type(fused, i)->shape) * sizeof(double)) != 0)
            report_mismatch("output %zu has other bits where its inputs are not aligned", i);
    launches[0] += plain->launch_count;
    launches[1] += fused->launch_count;
    plan_destroy(plain);
    plan_destroy(fused);
    graph_free(&made.graph);
    end_case();
}

// A GPU compiles each one's kernels.
TEST(random_graphs_give_the_same_fused_and_wherever_their_inputs_lie) {
    const size_t first = setting("TENSORD_TEST_SEED", 1);
    const size_t usual = device.backend->is_host ? 100 : 40;
    size_t launches[2] = {0};
    for (size_t i = 0; i < setting("TENSORD_TEST_GRAPHS", small_run() ? 30 : usual); i++)
        check_random_graph(first + i, launches);
    assert_true(2 * launches[1] < launches[0]);
}

int main(void) {
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(random_graphs_give_the_same_fused_and_wherever_their_inputs_lie),
    };
    return run_on_each_backend(tests, COUNT_OF(tests));
}
