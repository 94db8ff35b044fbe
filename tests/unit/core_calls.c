#include "tests/unit/core_calls.h"

#include <string.h>

const Variant core_variants[VARIANT_COUNT] = {
    {"trpo_loss", false},         {"trpo_loss", true},         {"squared_hinge_loss", false},
    {"squared_hinge_loss", true}, {"soft_exponential", false}, {"soft_exponential", true},
    {"digitize", false},          {"adam_step", false}};

const size_t *edge_lengths(void) {
    enum { LARGEST_POWER = 14 };
    static const size_t few[] = {0, 3, 1025, 8193, SIZE_MAX};
    static size_t all[3 * LARGEST_POWER + 1] = {0, 1, 2};
    size_t count = 3;
    for (size_t power = 4; power <= 1U << LARGEST_POWER; power *= 2)
        for (size_t length = power - 1; length <= power + 1; length++) all[count++] = length;
    all[count] = SIZE_MAX;
    return small_run() ? few : all;
}

Tensor random_tensor(Datatype datatype, Shape shape, double low, double high) {
    return upload(datatype, shape, random_values(shape_count(&shape), low, high));
}

static void give_trpo_inputs(Call *call, Datatype datatype, Shape shape) {
    const Shape batch = shape_vector(shape.dims[0]);
    const Shape probs = {2, {shape.dims[0], axis_of(&shape, 0).inner}};
    call->inputs[0] = random_tensor(datatype, batch, -3, 0);
    call->inputs[1] = random_tensor(datatype, batch, -3, 0);
    call->inputs[2] = random_tensor(datatype, batch, -2, 2);
    call->inputs[3] = random_tensor(datatype, probs, 0.001, 1);
    call->inputs[4] = random_tensor(datatype, probs, 0.001, 1);
    set_parameter(call, "max_kl", 0.25);
}

// Alpha stays clear of the ill-conditioned region, which would waive the bound on its gradient.
static void give_soft_exponential_inputs(Call *call, Datatype datatype, Shape shape) {
    const Shape channels = shape_vector(shape.rank > 1 ? shape.dims[1] : 1);
    call->inputs[0] = random_tensor(datatype, shape, -3, 3);
    call->inputs[1] = random_tensor(datatype, channels, -0.25, 0.5);
    if (call->backward) call->upstream[0] = random_tensor(datatype, shape, -1, 2);
}

static void give_adam_inputs(Call *call, Datatype datatype, Shape shape) {
    for (int k = 0; k < 3; k++) call->inputs[k] = random_tensor(datatype, shape, -1, 1);
    call->inputs[3] = random_tensor(datatype, shape, 0.01, 1);
    set_parameter(call, "lr", 0.5);
    set_parameter(call, "t", (double)(random_bits() % 100));
}

Call random_call(Variant variant, Datatype datatype, Shape shape) {
    Call call = variant.backward ? backward_call(variant.op) : forward_call(variant.op);
    if (call.op->is_loss) set_choice(&call, "reduction", "sum");
    if (strcmp(variant.op, "trpo_loss") == 0) {
        give_trpo_inputs(&call, datatype, shape);
    } else if (strcmp(variant.op, "soft_exponential") == 0) {
        give_soft_exponential_inputs(&call, datatype, shape);
    } else if (strcmp(variant.op, "adam_step") == 0) {
        give_adam_inputs(&call, datatype, shape);
    } else if (strcmp(variant.op, "digitize") == 0) {
        call.inputs[0] = random_tensor(datatype, shape, -5, 105);
    } else {
        for (int k = 0; k < 2; k++) call.inputs[k] = random_tensor(datatype, shape, -2, 2);
    }
    return call;
}

static void add_result(Results *results, const char *name, Tensor *tensor, const Wanted *wanted) {
    if (!tensor->data) return;
    results->each[results->count].name = name;
    results->each[results->count].tensor = tensor;
    results->each[results->count++].wanted = wanted;
}

Results results_of(Call *call, const Reference *reference) {
    const Op *op = call->op;
    Results results = {0};
    for (int i = 0; op->outputs[i].name; i++)
        add_result(&results, op->outputs[i].name, &call->outputs[i], reference->outputs[i]);
    for (int i = 0; op->inputs[i].name; i++)
        add_result(&results, op->inputs[i].gradient, &call->gradients[i], reference->gradients[i]);
    assert_true(results.count > 0);
    return results;
}

void check_planned(Call *call) {
    const Reference reference = core_reference(call);
    if (launch_call(call) != NO_FAULT) report_mismatch("there was a fault");
    const Results results = results_of(call, &reference);
    for (size_t i = 0; i < results.count; i++)
        expect_close(results.each[i].name, results.each[i].tensor, results.each[i].wanted);
}

void check_call(Call *call) {
    prepare_call(call);
    check_planned(call);
    end_case();
}
