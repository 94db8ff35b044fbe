// What holds for each of the five core ops: any length, type, alignment and place gives the
// reference's result, and always the same bits.
#include "tests/unit/core_calls.h"

#include <string.h>

static void every_edge_length(void **state) {
    const Variant *variant = *state;
    for (const size_t *length = edge_lengths(); *length != SIZE_MAX; length++) {
        for (int type = 0; type < FLOAT_TYPE_COUNT; type++) {
            Call call = random_call(*variant, float_types[type], shape_vector(*length));
            check_call(&call);
        }
    }
}

static void write_in_place(Call *call) {
    const char *name = call->op->name;
    if (call->backward) {
        const int last = strcmp(name, "trpo_loss") == 0 ? 4 : 0;
        call->gradients[0].data = call->inputs[0].data;
        call->gradients[last].data = call->inputs[last].data;
    } else if (strcmp(name, "adam_step") == 0) {
        for (int k = 0; k < 3; k++) call->outputs[k].data = call->inputs[k == 0 ? 0 : k + 1].data;
    } else if (strcmp(name, "digitize") != 0) {
        call->outputs[0].data = call->inputs[0].data;
    }
}

static void check_misplaced(Variant variant, Datatype datatype, size_t length, bool in_place) {
    Call call = random_call(variant, datatype, shape_vector(length));
    if (in_place && call.op->is_loss && !call.backward) set_choice(&call, "reduction", "none");
    prepare_call(&call);
    if (in_place) write_in_place(&call);
    check_planned(&call);
    end_case();
}

TEST(unaligned_and_in_place) {
    for (int variant = 0; variant < VARIANT_COUNT; variant++) {
        for (const size_t *length = edge_lengths(); *length != SIZE_MAX; length++) {
            device.misalignment = 1 + random_bits() % 7;
            check_misplaced(core_variants[variant], float_types[random_bits() % FLOAT_TYPE_COUNT],
                            *length, false);
            device.misalignment = random_bits() % 2;
            check_misplaced(core_variants[variant], float_types[random_bits() % FLOAT_TYPE_COUNT],
                            *length, true);
        }
    }
}

TEST(over_a_million_elements) {
    skip_if_small();
    for (int variant = 0; variant < VARIANT_COUNT; variant++) {
        const Datatype datatype = core_variants[variant].backward ? DATATYPE_FP32 : DATATYPE_BF16;
        Call call = random_call(core_variants[variant], datatype, (Shape){2, {33331, 33}});
        check_call(&call);
    }
}

static void realign(Tensor *tensor, size_t misalignment) {
    device.misalignment = misalignment;
    if (tensor_is_present(tensor))
        *tensor = upload_bytes(tensor->datatype, tensor->shape, download_bytes(tensor));
}

// A CPU back end with other threads can use this one's memory.
static void launch_on_one_thread(const Call *call) {
    Backend *backend = NULL;
    Lane *lane = NULL;
    expect_ok(cpu_backend_open(&(CpuOptions){device.instructions, 1}, &backend));
    expect_ok(backend->open_lane(backend, LANE_COMPUTE, &lane));
    op_launch(lane, call);
    expect_ok(backend->finish(lane));
    backend->close_lane(lane);
    backend->close(backend);
}

// Runs a copy of the call, with input k misaligned by first + k * step.
static void check_repeat(Call *original, size_t first, size_t step) {
    Call call = *original;
    for (size_t k = 0; k < MAX_INPUTS; k++) realign(&call.inputs[k], first + k * step);
    realign(&call.upstream[0], first);
    prepare_call(&call);
    if (device.backend->is_host && step == 0)
        launch_on_one_thread(&call);
    else
        assert_true(launch_call(&call) == NO_FAULT);
    const Results before = results_of(original, &(Reference){0});
    const Results after = results_of(&call, &(Reference){0});
    for (size_t i = 0; i < after.count; i++)
        expect_same_bits(after.each[i].name, after.each[i].tensor,
                         download_bytes(before.each[i].tensor));
}

TEST(the_bits_never_change) {
    static const Shape shapes[] = {{3, {7, 3, 64}}, {2, {4099, 37}}, {3, {3, 16, 4096}}};
    for (size_t shape = 0; shape < (small_run() ? 1 : COUNT_OF(shapes)); shape++) {
        for (int k = 0; k < VARIANT_COUNT * FLOAT_TYPE_COUNT; k++) {
            device.misalignment = 0;
            Call call = random_call(core_variants[k / FLOAT_TYPE_COUNT],
                                    float_types[k % FLOAT_TYPE_COUNT], shapes[shape]);
            run_call(&call);
            check_repeat(&call, 0, 0);
            check_repeat(&call, shape % 2, 1);
            end_case();
        }
    }
}

TEST(nan_in_gives_nan_out) {
    for (int k = 0; k < VARIANT_COUNT * FLOAT_TYPE_COUNT; k++) {
        for (int input = 0; input < MAX_INPUTS; input++) {
            Call call = random_call(core_variants[k / FLOAT_TYPE_COUNT],
                                    float_types[k % FLOAT_TYPE_COUNT], (Shape){2, {40, 3}});
            const Tensor *spoiled = &call.inputs[input];
            if (!tensor_is_present(spoiled)) break;
            const Tensor element = slice(spoiled, tensor_count(spoiled) / 2, 1);
            overwrite(&element, (double[]){NAN});
            check_call(&call);
        }
        end_case();
    }
}

#define LENGTH_TEST(name, index)                                                                   \
    {name "_at_every_edge_length", every_edge_length, NULL, NULL, (void *)&core_variants[index]}

int main(void) {
    const struct CMUnitTest tests[] = {
        LENGTH_TEST("trpo_loss", 0),
        LENGTH_TEST("trpo_loss_grad", 1),
        LENGTH_TEST("squared_hinge_loss", 2),
        LENGTH_TEST("squared_hinge_loss_grad", 3),
        LENGTH_TEST("soft_exponential", 4),
        LENGTH_TEST("soft_exponential_grad", 5),
        LENGTH_TEST("digitize", 6),
        LENGTH_TEST("adam_step", 7),
        cmocka_unit_test(unaligned_and_in_place),
        cmocka_unit_test(over_a_million_elements),
        cmocka_unit_test(the_bits_never_change),
        cmocka_unit_test(nan_in_gives_nan_out),
    };
    return run_on_each_backend(tests, COUNT_OF(tests));
}
