// Each core op past 2^31 elements. The rows of a small random call are planted at the start, across
// element 2^31 and at the end of tensors whose other rows add nothing to any sum.
#include "tests/unit/core_calls.h"

#include <string.h>

enum { CHANNELS = 8, ROW = CHANNELS * 8, WINDOWS = 3, WINDOW = 10, SMALL_ROWS = WINDOWS * WINDOW };

#define BORDER_ROW (((size_t)1 << 31) / ROW)
#define HUGE_ROWS (BORDER_ROW + 1001)
#define MEMORY_NEEDED ((size_t)38 << 30)

static const size_t window_rows[WINDOWS] = {0, BORDER_ROW - WINDOW / 2, HUGE_ROWS - WINDOW};

static void need_room(void) {
    skip_if_small();
    if (device.backend->memory_bytes < MEMORY_NEEDED) skip_because("the GPU has under 38 GiB");
}

static Tensor filled(Datatype datatype, Shape shape, double value) {
    const Tensor tensor = poisoned(datatype, shape);
    device.backend->fill(device.lane, &tensor, encode(datatype, &value, 1));
    return tensor;
}

static Tensor rows_of(const Tensor *tensor, size_t first) {
    const size_t row = axis_of(&tensor->shape, 0).inner;
    return slice(tensor, first * row, WINDOW * row);
}

static void grow(Tensor *tensor, double background) {
    if (!tensor_is_present(tensor) || tensor->shape.dims[0] != SMALL_ROWS) return;
    const Tensor small = *tensor;
    tensor->shape.dims[0] = HUGE_ROWS;
    *tensor = filled(small.datatype, tensor->shape, background);
    for (size_t k = 0; k < WINDOWS; k++) {
        const Tensor from = rows_of(&small, k * WINDOW);
        device.backend->copy(device.lane, rows_of(tensor, window_rows[k]).data, from.data,
                             tensor_bytes(&from));
    }
}

static void expect_windows(const char *name, const Tensor *tensor, const Wanted *wanted) {
    if (tensor->shape.rank == 0 || tensor->shape.dims[0] != HUGE_ROWS) {
        expect_close(name, tensor, wanted);
        return;
    }
    for (size_t k = 0; k < WINDOWS; k++) {
        const Tensor window = rows_of(tensor, window_rows[k]);
        expect_close(name, &window, wanted + k * tensor_count(&window));
    }
}

static void check_huge(Variant variant, Datatype datatype) {
    need_room();
    Call call = random_call(variant, datatype, (Shape){3, {SMALL_ROWS, CHANNELS, ROW / CHANNELS}});
    const Reference reference = core_reference(&call);
    for (int k = 0; call.op->inputs[k].name; k++)
        grow(&call.inputs[k], strcmp(call.op->inputs[k].name, "advantages") != 0);
    grow(&call.upstream[0], 0);
    run_call(&call);
    const Results results = results_of(&call, &reference);
    for (size_t i = 0; i < results.count; i++)
        expect_windows(results.each[i].name, results.each[i].tensor, results.each[i].wanted);
    end_case();
}

TEST(trpo_loss) {
    check_huge((Variant){"trpo_loss", true}, DATATYPE_FP32);
}

TEST(squared_hinge_loss) {
    check_huge((Variant){"squared_hinge_loss", true}, DATATYPE_FP32);
}

TEST(soft_exponential) {
    check_huge((Variant){"soft_exponential", false}, DATATYPE_FP32);
    check_huge((Variant){"soft_exponential", true}, DATATYPE_FP32);
}

TEST(digitize) {
    check_huge((Variant){"digitize", false}, DATATYPE_FP32);
}

TEST(adam_step) {
    check_huge((Variant){"adam_step", false}, DATATYPE_BF16);
}

// From zero moments, Adam's first step is the learning rate.
TEST(optimizer_step) {
    need_room();
    describe_case("an Adam update");
    const Shape shape = {2, {HUGE_ROWS, ROW}};
    const Tensor parameter = filled(DATATYPE_FP32, shape, 1);
    const UpdateTensor tensor = {
        .parameter = parameter.data,
        .gradient = filled(DATATYPE_BF16, shape, 3).data,
        .state = {filled(DATATYPE_FP32, shape, 0).data, filled(DATATYPE_FP32, shape, 0).data},
        .count = shape_count(&shape),
        .datatype = DATATYPE_FP32,
        .gradient_datatype = DATATYPE_BF16};
    const UpdateSettings settings = {.lr = 0.25, .beta1 = 0.9, .beta2 = 0.999};
    Update update;
    expect_ok(update_init(&update, 1));
    update_add(&update, tensor, &settings, 0);
    update.check_finite = true;
    update.scratch = scratch_memory(update_scratch(&update));
    device.backend->update(device.lane, &update);
    assert_true(finish_work() == NO_FAULT);
    update_free(&update);
    Wanted wanted[SMALL_ROWS * ROW];
    for (size_t i = 0; i < COUNT_OF(wanted); i++) wanted[i] = wanted_value(0.75);
    expect_windows("parameter", &parameter, wanted);
}

int main(void) {
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(trpo_loss),        cmocka_unit_test(squared_hinge_loss),
        cmocka_unit_test(soft_exponential), cmocka_unit_test(digitize),
        cmocka_unit_test(adam_step),        cmocka_unit_test(optimizer_step),
    };
    return run_on_gpu(tests, COUNT_OF(tests));
}
