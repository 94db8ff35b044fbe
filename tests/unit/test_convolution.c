// The back ends' convolutions, with all that they can do after the sums, beside sums in float64.
#include "kernels/convolution.h"
#include "kernels/ops/building.h"
#include "tests/unit/device.h"

#include <string.h>

// Square images and windows, but for one more column.
typedef struct {
    size_t images, inputs, outputs, groups, side, taps, stride, padding;
} Layer;

// Between them they reach each of a GPU's tiles, its splits and its unfolding.
static const Layer layers[] = {
    {1, 8, 8, 1, 3, 3, 1, 1},     {2, 3, 16, 1, 13, 7, 2, 3},   {2, 3, 24, 1, 15, 8, 8, 0},
    {2, 24, 24, 24, 6, 3, 2, 1},  {1, 70, 70, 70, 4, 3, 1, 1},  {2, 12, 10, 2, 5, 2, 1, 0},
    {1, 512, 72, 1, 6, 3, 1, 1},  {1, 136, 64, 1, 13, 3, 1, 1}, {3, 40, 136, 1, 37, 1, 1, 0},
    {9, 16, 72, 1, 55, 1, 1, 0},  {9, 64, 264, 1, 37, 3, 1, 1}, {6, 64, 56, 1, 55, 3, 1, 1},
    {2, 40, 136, 1, 30, 1, 1, 0}, {3, 48, 48, 48, 17, 5, 1, 2}, {24, 8, 64, 1, 55, 3, 1, 1},
};
enum { SMALL_LAYERS = 7, CHECKED_ELEMENTS = 1500 };

typedef struct {
    Convolution convolution;
    double *x;
    double *weight; // [outputs, inputs / groups, taps]
    double *bias;
    double *residual;
} Problem;

static Slide slide_for(const Layer *layer, size_t input) {
    const size_t output = (input + 2 * layer->padding - layer->taps) / layer->stride + 1;
    return (Slide){input, output, layer->taps, layer->stride, layer->padding, 1};
}

static void *random_tensor(Datatype datatype, size_t count, double **values) {
    *values = random_values(count, -1, 1);
    return upload(datatype, shape_vector(count), *values).data;
}

static void *arranged_weight(const Convolution *convolution, double *values) {
    const WeightLayout layout = convolution_weight_layout(convolution, device.backend->is_host);
    const Tensor stored = upload(convolution->datatype, layout.view, values);
    const Tensor arranged = poisoned(stored.datatype, layout.view);
    copy_permuted(device.lane, arranged.data, &stored, layout.order);
    return arranged.data;
}

static Problem pose(const Layer *layer, Datatype datatype, bool finishes) {
    Problem problem = {{CONVOLVE_FOR_Y,
                        datatype,
                        layer->images,
                        layer->inputs,
                        layer->outputs,
                        layer->groups,
                        {slide_for(layer, layer->side), slide_for(layer, layer->side + 1)},
                        .has_bias = finishes,
                        .has_residual = finishes,
                        .clamps = finishes,
                        .highest = 6}};
    Convolution *c = &problem.convolution;
    problem.x = random_values(convolution_x_count(c), -1, 1);
    problem.x[0] = NAN;
    c->x = upload(datatype, shape_vector(convolution_x_count(c)), problem.x).data;
    problem.weight = random_values(convolution_weight_count(c), -1, 1);
    c->weight = arranged_weight(c, problem.weight);
    c->y = poisoned(datatype, shape_vector(convolution_y_count(c))).data;
    if (finishes) c->bias = random_tensor(datatype, c->outputs, &problem.bias);
    if (finishes) c->residual = random_tensor(datatype, convolution_y_count(c), &problem.residual);
    size_t scratch_bytes = 1;
    expect_ok(device.backend->prepare_convolution(device.backend, c, &scratch_bytes));
    c->scratch = scratch_memory(scratch_bytes);
    return problem;
}

static void add_term(Wanted *sum, double term) {
    sum->value += term;
    sum->scale += fabs(term);
}

static Wanted wanted_at(const Problem *problem, size_t index) {
    const Convolution *c = &problem->convolution;
    const Slide *down = &c->slides[DOWN];
    const Slide *across = &c->slides[ACROSS];
    const size_t output = index % c->outputs;
    const size_t inputs = c->inputs / c->groups;
    const Pixel pixel = pixel_at(index / c->outputs, down->output, across->output);
    Wanted sum = {0};
    for (size_t term = 0; term < convolution_depth(c); term++) {
        const Pixel tap = pixel_at(term, down->taps, across->taps); // its image is the input
        const size_t row = pixel.row * down->stride + tap.row - down->padding;
        const size_t column = pixel.column * across->stride + tap.column - across->padding;
        if (row >= down->input || column >= across->input) continue;
        const size_t channel = output / (c->outputs / c->groups) * inputs + tap.image;
        add_term(
            &sum,
            problem->weight[output * convolution_depth(c) + term] *
                problem->x[input_pixel(c->slides, pixel.image, row, column) * c->inputs + channel]);
    }
    if (!c->clamps) return sum;
    add_term(&sum, problem->bias[output]);
    // Where a GPU leaves it to cuDNN, a half type is rounded here too.
    if (!device.backend->is_host && datatype_is_half(c->datatype))
        sum.scale += fabs(sum.value) * (c->datatype == DATATYPE_FP16 ? 0x1p-11 : 0x1p-8) / 1e-5;
    add_term(&sum, problem->residual[index]);
    if (!isnan(sum.value)) sum.value = fmin(fmax(sum.value, c->lowest), c->highest);
    return sum;
}

static void check_layer(const Layer *layer, Datatype datatype, bool finishes) {
    describe_case("layer %zu, %s, finishes %d, misaligned by %zu", (size_t)(layer - layers),
                  datatype_name(datatype), finishes, device.misalignment);
    const Problem problem = pose(layer, datatype, finishes);
    device.backend->convolution(device.lane, &problem.convolution);
    assert_int_equal(finish_work(), NO_FAULT);
    const Tensor y = convolution_result(&problem.convolution);
    const size_t count = tensor_count(&y);
    const double *got = download(&y);
    assert_true(isnan(got[0]));
    for (size_t i = 0; i < min_size(count, CHECKED_ELEMENTS); i++) {
        const size_t index =
            i < layer->outputs || count <= CHECKED_ELEMENTS ? count - 1 - i : random_bits() % count;
        const Wanted wanted = wanted_at(&problem, index);
        if (!within_bound(datatype, got[index], wanted))
            report_mismatch("element %zu is %.9g, and not %.9g", index, got[index], wanted.value);
    }
    end_case();
}

TEST(each_layer_matches_its_sums_and_keeps_nan) {
    const bool is_brief = small_run() || device.backend->is_host;
    for (const Layer *layer = layers; layer < layers + (is_brief ? SMALL_LAYERS : COUNT_OF(layers));
         layer++)
        for (size_t i = 0; i < FLOAT_TYPE_COUNT; i++)
            for (int finishes = 0; finishes <= 1; finishes++)
                check_layer(layer, float_types[i], finishes);
}

TEST(tensors_may_lie_anywhere) {
    device.misalignment = 1;
    for (const Layer *layer = layers; layer < layers + SMALL_LAYERS; layer++) {
        check_layer(layer, DATATYPE_FP16, true);
        check_layer(layer, DATATYPE_FP32, true);
    }
}

static void convolve(Lane *lane, void *convolution) {
    lane->backend->convolution(lane, convolution);
}

static void check_replay(Datatype datatype) {
    Problem problem = pose(&layers[SMALL_LAYERS - 1], datatype, true);
    Tensor y = convolution_result(&problem.convolution);
    convolve(device.lane, &problem.convolution);
    assert_int_equal(finish_work(), NO_FAULT);
    const void *first = download_bytes(&y);
    y = poisoned(datatype, y.shape);
    problem.convolution.y = y.data;
    Recording *recording =
        device.backend->record(device.lane, (Work){convolve, &problem.convolution});
    assert_non_null(recording);
    device.backend->replay(device.lane, recording);
    assert_int_equal(finish_work(), NO_FAULT);
    device.backend->forget(device.backend, recording);
    expect_same_bits("y", &y, first);
}

TEST(a_recording_gives_the_same_bits) {
    check_replay(DATATYPE_FP16);
    check_replay(DATATYPE_FP32);
}

static Status run_with_threads(unsigned threads, Convolution *convolution,
                               const Interrupter *interrupter) {
    Backend *backend = NULL;
    Lane *lane = NULL;
    expect_ok(cpu_backend_open(&(CpuOptions){device.instructions, threads}, &backend));
    expect_ok(backend->open_lane(backend, LANE_COMPUTE, &lane));
    lane->interrupter = interrupter;
    convolve(lane, convolution);
    const Status status = backend->finish(lane);
    backend->close_lane(lane);
    backend->close(backend);
    return status;
}

static bool is_due(void *context) {
    (void)context;
    return true;
}

static Status stop(void *context) {
    (void)context;
    return fail(STATUS_CANCELLED, "stopped");
}

TEST(the_cpu_gives_the_same_bits_with_any_threads_and_can_be_stopped) {
    if (!device.backend->is_host) skip_because("it is about the CPU's threads");
    for (int goal = CONVOLVE_FOR_Y; goal <= CONVOLVE_FOR_WEIGHT; goal++) {
        Convolution convolution = pose(&layers[SMALL_LAYERS], DATATYPE_FP32, false).convolution;
        double *upstream = NULL;
        convolution.y = random_tensor(DATATYPE_FP32, convolution_y_count(&convolution), &upstream);
        convolution.goal = goal;
        const Tensor result = convolution_result(&convolution);
        expect_ok(run_with_threads(1, &convolution, NULL));
        const void *alone = download_bytes(&result);
        memset(result.data, 0, tensor_bytes(&result));
        assert_int_equal(run_with_threads(1, &convolution, &(Interrupter){is_due, stop}),
                         STATUS_CANCELLED);
        assert_true(download(&result)[tensor_count(&result) - 1] == 0);
        expect_ok(run_with_threads(7, &convolution, NULL));
        expect_same_bits("the result", &result, alone);
    }
}

int main(void) {
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(each_layer_matches_its_sums_and_keeps_nan),
        cmocka_unit_test(tensors_may_lie_anywhere),
        cmocka_unit_test(a_recording_gives_the_same_bits),
        cmocka_unit_test(the_cpu_gives_the_same_bits_with_any_threads_and_can_be_stopped),
    };
    return run_on_each_backend(tests, COUNT_OF(tests));
}
