// Attention in its many spellings becomes one kernel, which gives what the separate ops give.
#include "tests/unit/trials.h"

#include <float.h>

typedef struct {
    Datatype datatype;
    size_t batch, heads, queries, keys, width, value_width;
    bool trains; // the queries, keys and values
} Sizes;

static size_t below(size_t count) {
    return random_bits() % count;
}

#define ONE_OF(...) ((const size_t[]){__VA_ARGS__})[below(COUNT_OF(((size_t[]){__VA_ARGS__})))]
#define ORDER(...) WITH({"dims", .dimensions = {COUNT_OF(((int[]){__VA_ARGS__})), {__VA_ARGS__}}})

static ValueId flags(Shape shape, double share) {
    double *values = random_values(shape_count(&shape), 0, 1);
    for (size_t i = 0; i < shape_count(&shape); i++) values[i] = values[i] < share;
    return given(DATATYPE_BOOL, shape, values);
}

static ValueId operand(const Sizes *s, Shape shape) {
    const ValueId id = random_input(s->datatype, shape);
    return s->trains ? trained(id) : id;
}

// [batch, heads, rows, width], cut from a product's result or given as it is.
static ValueId heads_of(const Sizes *s, size_t rows, size_t width) {
    if (below(3) == 0) return operand(s, (Shape){4, {s->batch, s->heads, rows, width}});
    const size_t columns = s->heads * width;
    const size_t before = ONE_OF(0, 3, 8, columns);
    const ValueId whole = operand(s, (Shape){3, {s->batch, rows, before + columns}});
    const ValueId part = build(b, "slice", ON(whole), WITH({"dim", 2}, {"start", (double)before}));
    return build(b, "permute", ON(view(b, part, (Shape){4, {s->batch, rows, s->heads, width}})),
                 ORDER(0, 2, 1, 3));
}

static ValueId products(const Sizes *s) {
    const double scale = 4 / sqrt((double)s->width);
    ValueId query = widen(b, heads_of(s, s->queries, s->width));
    ValueId key = widen(b, heads_of(s, s->keys, s->width));
    const Datatype computed = datatype_computed(s->datatype);
    if (below(2) == 0)
        return binary(b, "div", build(b, "matmul", ON(query, key), WITH({"transpose_b", true})),
                      constant(b, 1 / scale, computed));
    key = view(b, key, (Shape){3, {s->batch * s->heads, s->keys, s->width}});
    key = view(b, build(b, "permute", ON(key), ORDER(0, 2, 1)),
               (Shape){4, {s->batch, s->heads, s->width, s->keys}});
    const ValueId root = constant(b, sqrt(scale), computed);
    return binary(b, "matmul", binary(b, "mul", query, root), binary(b, "mul", root, key));
}

static ValueId causal(const Sizes *s) {
    const ValueId rows = build(b, "arange", (Arguments){0}, WITH({"end", (double)s->queries}));
    return binary(b, "ge", view(b, rows, (Shape){2, {s->queries, 1}}),
                  build(b, "arange", (Arguments){0}, WITH({"end", (double)s->keys})));
}

static ValueId masked(const Sizes *s, ValueId scores) {
    const Datatype type = datatype_of(b, scores);
    const Shape shape = {
        4, {ONE_OF(1, s->batch), ONE_OF(1, s->heads), ONE_OF(1, s->queries), s->keys}};
    const ValueId fill = constant(b, below(2) ? -(double)INFINITY : -FLT_MAX, type);
    // For a query that sees nothing, separate ops give NaN, or a slope that the result has not.
    const ValueId mask = flags(shape, s->trains ? 0.5 : (double)ONE_OF(0, 1, 5, 9) / 10);
    const ValueId bias = random_input(type, shape);
    switch (below(7)) {
    case 0: return scores;
    case 1: return binary(b, "add", scores, bias);
    case 2: return binary(b, "add", where(b, mask, constant(b, 0, type), fill), scores);
    case 3: return where(b, mask, fill, scores);
    case 4: return binary(b, "add", where(b, causal(s), scores, fill), bias);
    case 5: return where(b, causal(s), scores, fill);
    default: return binary(b, "add", scores, binary(b, "mul", cast(b, mask, type), number(-3e38)));
    }
}

static ValueId spelled_out(const Sizes *s) {
    ValueId weights = unary(b, "softmax", masked(s, products(s)));
    if (below(2) == 0)
        weights =
            where(b, unary(b, "isnan", weights), constant(b, 0, datatype_of(b, weights)), weights);
    return cast(b, binary(b, "matmul", weights, widen(b, heads_of(s, s->keys, s->value_width))),
                s->datatype);
}

static ValueId as_one_op(const Sizes *s) {
    const Shape shape = {3, {s->heads, s->queries, s->keys}};
    const ValueId masks[] = {NO_VALUE, flags(shape, 0.02), random_input(s->datatype, shape)};
    return build(b, "attention",
                 ON(heads_of(s, s->queries, s->width), heads_of(s, s->keys, s->width),
                    heads_of(s, s->keys, s->value_width), masks[below(COUNT_OF(masks))]),
                 WITH({"is_causal", (double)below(2)}));
}

static double tolerance_of(Datatype datatype) {
    if (datatype_is_half(datatype)) return datatype == DATATYPE_FP16 ? 1e-3 : 8e-3;
    return datatype == DATATYPE_FP64 ? 1e-12 : 1e-5;
}

TEST(any_spelling_is_one_kernel) {
    for (uint64_t seed = 0; seed < (small_run() ? 24U : 160U); seed++) {
        seed_values(seed);
        Sizes s = {float_types[seed % FLOAT_TYPE_COUNT],
                   ONE_OF(1, 2),
                   ONE_OF(2, 3),
                   ONE_OF(17, 64, 65, 150),
                   ONE_OF(32, 48, 64, 67, 200, 256),
                   ONE_OF(5, 8, 32, 40, 64, 128)};
        // So many that a GPU takes them in larger blocks.
        if (seed % 7 == 0 && !device.backend->is_host) s.batch = 80;
        s.value_width = ONE_OF(s.width, s.width, 24);
        if (s.datatype == DATATYPE_FP64 && !device.backend->is_host) s.datatype = DATATYPE_FP16;
        if (s.datatype == DATATYPE_FP64 && seed % 8 > 4) s.datatype = DATATYPE_FP32;
        ValueId y = s.datatype == DATATYPE_FP64 || below(4) == 0 ? as_one_op(&s) : spelled_out(&s);
        if (below(2) == 0) y = build(b, "permute", ON(y), ORDER(0, 2, 1, 3));
        check(y, 0, tolerance_of(s.datatype));
        if (nodes("fused_attention") != 1 ||
            nodes("softmax") + nodes("permute") + nodes("slice") > 0)
            fail_test("seed %d is not one kernel", (int)seed);
        clear();
        end_case();
    }
}

// The offset keeps the sum of many rounding errors within the tolerance.
static ValueId loss_of(ValueId y) {
    const Shape shape = shape_of(b, y);
    const ValueId weights = random_input(datatype_computed(datatype_of(b, y)), shape);
    const ValueId total = build(b, "sum", ON(binary(b, "mul", widen(b, y), weights)), NULL);
    const double offset = (double)shape_count(&shape);
    return binary(b, "add", total, constant(b, offset, datatype_of(b, total)));
}

TEST(its_gradients_are_one_node) {
    const bool is_host = device.backend->is_host;
    for (uint64_t seed = 0; seed < (small_run() ? 16U : 120U); seed++) {
        seed_values(seed);
        const Datatype half = seed % 2 ? DATATYPE_FP16 : DATATYPE_BF16;
        Sizes s = {is_host ? float_types[seed % FLOAT_TYPE_COUNT] : half,
                   ONE_OF(1, 2),
                   ONE_OF(2, 3),
                   ONE_OF(17, 64, 65, 150),
                   ONE_OF(32, 48, 64, 67, 200, 256),
                   ONE_OF(is_host ? 5 : 16, 8, 32, 40, 64, 128),
                   .trains = true};
        s.value_width = ONE_OF(s.width, s.width, 24);
        ValueId y = s.datatype == DATATYPE_FP64 || below(4) == 0 ? as_one_op(&s) : spelled_out(&s);
        if (below(2) == 0) y = build(b, "permute", ON(y), ORDER(0, 2, 1, 3));
        check(loss_of(y), 0, 4 * tolerance_of(s.datatype));
        if (nodes("fused_attention") != 1 || nodes("fused_attention_grad") != 1 ||
            nodes("softmax") > 0)
            fail_test("seed %d is not fused", (int)seed);
        clear();
        end_case();
    }
}

// The kernels would give a bias no gradient, one batch's alone to shared keys, and one to what is
// detached.
TEST(gradients_that_the_kernels_lack_are_still_right) {
    const Shape rows = {3, {2, 40, 40}};
    for (int kind = 0; kind < 4; kind++) {
        const ValueId query = trained(random_input(DATATYPE_FP32, rows));
        const ValueId key =
            trained(random_input(DATATYPE_FP32, kind == 0 ? (Shape){2, {40, 40}} : rows));
        ValueId scores = build(b, "matmul", ON(kind == 1 ? unary(b, "detach", query) : query, key),
                               WITH({"transpose_b", true}));
        if (kind == 2)
            scores = binary(b, "add", scores, trained(random_input(DATATYPE_FP32, rows)));
        ValueId weights = unary(b, "softmax", scores);
        if (kind == 3) weights = unary(b, "detach", weights);
        const ValueId y = binary(b, "matmul", weights, trained(random_input(DATATYPE_FP32, rows)));
        run_with(FUSE_NEVER, loss_of(y));
        const size_t trained_count = made.plan->trained_count;
        check(made.plan->outputs->value, 0, 1e-5);
        assert_int_equal(made.plan->trained_count, trained_count);
        clear();
    }
}

TEST(keys_that_are_stored_transposed_are_copied_first) {
    const Shape shape = {2, {48, 48}};
    const ValueId scores =
        binary(b, "matmul", random_input(DATATYPE_FP32, shape), random_input(DATATYPE_FP32, shape));
    check(binary(b, "matmul", unary(b, "softmax", scores), random_input(DATATYPE_FP32, shape)), 2,
          1e-5);
    clear();
}

TEST(what_only_resembles_attention_is_left_alone) {
    const Sizes s = {DATATYPE_FP32, 2, 2, 40, 40, 40, 40};
    for (int kind = 0; kind < 4; kind++) {
        ValueId scores = products(&s);
        if (kind == 0) scores = where(b, causal(&s), scores, number(-3));
        if (kind == 1)
            scores = binary(b, "mul", where(b, causal(&s), scores, number(-3e38)), number(1e-38));
        const ValueId weights = build(b, "softmax", ON(scores), WITH({"dim", kind == 2 ? -2 : -1}));
        const ValueId y = binary(b, "matmul", weights, heads_of(&s, s.keys, s.value_width));
        check(kind == 3 ? binary(b, "add", y, weights) : y, 0, 1e-5);
        assert_int_equal(nodes("fused_attention"), 0);
        clear();
    }
}

int main(void) {
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(any_spelling_is_one_kernel),
        cmocka_unit_test(its_gradients_are_one_node),
        cmocka_unit_test(gradients_that_the_kernels_lack_are_still_right),
        cmocka_unit_test(keys_that_are_stored_transposed_are_copied_first),
        cmocka_unit_test(what_only_resembles_attention_is_left_alone),
    };
    return run_on_each_backend(tests, COUNT_OF(tests));
}
