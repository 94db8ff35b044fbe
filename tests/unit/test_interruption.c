// One kernel on the CPU can be paused and stopped, and a product's sums are right across its parts.
#include "kernels/backend.h"
#include "tests/testing.h"

#include <string.h>

// Several tiles, and several parts of each sum.
enum { ROWS = 520, COLUMNS = 515, DEPTH = 4200, UNWRITTEN = -1000000 };

typedef struct {
    Backend *backend;
    Lane *lane;
    float left[ROWS * DEPTH];
    float right[DEPTH * COLUMNS];
    float bias[COLUMNS];
    float result[ROWS * COLUMNS];
    int interruptions;
    int allowed; // before it is stopped
} Bench;

static Bench bench;

static bool is_due(void *context) {
    (void)context;
    return true;
}

static Status attend(void *context) {
    (void)context;
    return bench.interruptions++ < bench.allowed ? STATUS_OK : fail(STATUS_CANCELLED, "stopped");
}

static void allow(int interruptions) {
    static const Interrupter interrupter = {is_due, attend};
    bench.interruptions = 0;
    bench.allowed = interruptions;
    bench.lane->interrupter = &interrupter;
}

static Status multiply(bool left_transposed, bool right_transposed, int allowed) {
    const Product product = {DATATYPE_FP32,
                             ROWS,
                             COLUMNS,
                             DEPTH,
                             bench.left,
                             bench.right,
                             bench.bias,
                             bench.result,
                             .left_transposed = left_transposed,
                             .right_transposed = right_transposed,
                             .batches = 1};
    size_t scratch_bytes = 0;
    assert_ok(bench.backend->prepare_product(bench.backend, &product, &scratch_bytes));
    for (size_t i = 0; i < COUNT_OF(bench.result); i++) bench.result[i] = UNWRITTEN;
    allow(allowed);
    bench.backend->product(bench.lane, &product);
    return bench.backend->finish(bench.lane);
}

// The numbers are small integers, so it is exact.
static float expected(size_t row, size_t column, bool left_transposed, bool right_transposed) {
    float sum = bench.bias[column];
    for (size_t k = 0; k < DEPTH; k++)
        sum += bench.left[left_transposed ? k * ROWS + row : row * DEPTH + k] *
               bench.right[right_transposed ? column * DEPTH + k : k * COLUMNS + column];
    return sum;
}

TEST(a_product_that_is_paused_is_whole) {
    for (int form = 0; form < 4; form++) {
        assert_ok(multiply(form & 1, form & 2, INT32_MAX));
        assert_true(bench.interruptions > 0);
        for (size_t row = 0; row < ROWS; row += 47)
            for (size_t column = 2; column < COLUMNS; column += 32)
                assert_true(bench.result[row * COLUMNS + column] ==
                            expected(row, column, form & 1, form & 2));
    }
}

TEST(a_product_that_is_stopped_goes_no_further) {
    assert_int_equal(multiply(false, false, 0), STATUS_CANCELLED);
    assert_int_equal(bench.interruptions, 1);
    assert_true(bench.result[0] != expected(0, 0, false, false));
    assert_ok(bench.backend->finish(bench.lane));
}

// A sort has many passes, each of which takes its indices from the one before.
static Status find_median(int allowed, float *median) {
    const Tensor x = {bench.left, DATATYPE_FP32, {1, {COUNT_OF(bench.left)}}};
    float quantiles[3];
    const size_t scratch_bytes = bench.backend->quantiles_scratch(tensor_count(&x), x.datatype);
    void *scratch = malloc(scratch_bytes);
    assert_non_null(scratch);
    memset(scratch, 0x7f, scratch_bytes);
    allow(allowed);
    bench.backend->quantiles(
        bench.lane,
        &(Quantiles){.x = x, .result = {quantiles, DATATYPE_FP32, {1, {3}}}, .scratch = scratch});
    free(scratch);
    *median = quantiles[1];
    return bench.backend->finish(bench.lane);
}

TEST(a_sort_can_be_paused_or_stopped_in_any_pass) {
    float median = 0;
    assert_ok(find_median(INT32_MAX, &median));
    assert_true(median == 4);
    assert_true(bench.interruptions > 0);
    for (int allowed = bench.interruptions / 2; allowed > 0; allowed /= 2) {
        const Status status = find_median(allowed, &median);
        assert_int_equal(status, bench.interruptions > allowed ? STATUS_CANCELLED : STATUS_OK);
        assert_true(bench.interruptions <= allowed + 1);
    }
}

int main(void) {
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(a_product_that_is_paused_is_whole),
        cmocka_unit_test(a_product_that_is_stopped_goes_no_further),
        cmocka_unit_test(a_sort_can_be_paused_or_stopped_in_any_pass),
    };
    for (size_t i = 0; i < COUNT_OF(bench.left); i++) bench.left[i] = (float)(i * i % 11);
    for (size_t i = 0; i < COUNT_OF(bench.right); i++) bench.right[i] = (float)(i * i % 13) - 3;
    for (size_t i = 0; i < COUNT_OF(bench.bias); i++) bench.bias[i] = (float)i;
    if (cpu_backend_open(&(CpuOptions){.threads = 2}, &bench.backend) != STATUS_OK ||
        bench.backend->open_lane(bench.backend, LANE_COMPUTE, &bench.lane) != STATUS_OK)
        return EXIT_FAILURE;
    const int failed = cmocka_run_group_tests(tests, NULL, NULL);
    bench.backend->close_lane(bench.lane);
    bench.backend->close(bench.backend);
    return failed;
}
