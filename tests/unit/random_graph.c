#include "tests/unit/random_graph.h"

#include "daemon/graph/builder.h"
#include "tests/unit/device.h"

#include <string.h>

typedef struct {
    RandomGraph *made;
    Builder builder;
    Shape whole;
    ValueId pool[MOST_RANDOM_VALUES];
    size_t pool_count;
    bool trains;
} Maker;

static size_t below(size_t count) {
    return random_bits() % count;
}

#define ONE_OF(type, ...) ((type[]){__VA_ARGS__}[below(COUNT_OF(((type[]){__VA_ARGS__})))])
#define ONE_NAME(...) ONE_OF(const char *, __VA_ARGS__)

// Rows that fill no pack, a team, several warps, a block, and more than can be held.
static Shape random_shape(void) {
    const size_t columns = ONE_OF(size_t, 1, 2, 3, 8, 18, 64, 67, 256, 768, 1001, 4096, 8192, 9000);
    const size_t most_rows = small_run() ? 2000 / columns + 1 : 100000 / columns;
    const size_t middle = ONE_OF(size_t, 1, 2, 3, 5);
    return (Shape){3, {below(most_rows / middle + 1) + 1, middle, columns}};
}

static ValueId add_random_input(Maker *maker, Shape shape, Datatype datatype) {
    Graph *graph = &maker->made->graph;
    const ValueId id = add_input(graph, "input");
    graph->values[id].type = (ValueType){datatype, shape};
    const bool is_trained = maker->trains && datatype != DATATYPE_BOOL;
    maker->made->specs[graph->input_count - 1] =
        (InputSpec){"input", {datatype, shape}, .is_trained = is_trained};
    return id;
}

static Shape broadcast_shape(const Maker *maker) {
    Shape shape = maker->whole;
    const unsigned ones = ONE_OF(unsigned, 0, 0, 0, 0, 0, 1, 2, 3, 3, 4, 4, 5, 6, 7);
    for (int i = 0; i < shape.rank; i++)
        if (ones >> i & 1) shape.dims[i] = 1;
    return shape;
}

static ValueId pick(Maker *maker) {
    if (maker->pool_count == 0 || (below(6) == 0 && maker->made->graph.input_count < 40))
        return maker->pool[maker->pool_count++] =
                   add_random_input(maker, broadcast_shape(maker), maker->made->datatype);
    const size_t recent = below(3) > 0 ? min_size(maker->pool_count, 4) : maker->pool_count;
    return maker->pool[maker->pool_count - 1 - below(recent)];
}

static ValueId number(Maker *maker, double value) {
    return constant(&maker->builder, value, maker->made->datatype);
}

// Between 0.5 and 1.5.
static ValueId positive(Maker *maker, ValueId x) {
    Builder *b = &maker->builder;
    return binary(b, "add", unary(b, "sigmoid", x), number(maker, 0.5));
}

// Inputs are the same on both sides, so comparing them decides the same.
static ValueId random_condition(Maker *maker) {
    Builder *b = &maker->builder;
    const Datatype datatype = maker->made->datatype;
    const ValueId x = add_random_input(maker, broadcast_shape(maker), datatype);
    if (below(4) == 0) return add_random_input(maker, broadcast_shape(maker), DATATYPE_BOOL);
    const ValueId compared =
        binary(b, ONE_NAME("lt", "le", "gt", "ge", "ne"), x, number(maker, 0.25));
    if (below(3) > 0) return compared;
    const ValueId other = binary(b, "lt", unary(b, "abs", x), number(maker, 0.75));
    return binary(b, ONE_NAME("logical_and", "logical_or"), unary(b, "logical_not", compared),
                  other);
}

static ValueId random_reduction(Maker *maker, ValueId x) {
    Builder *b = &maker->builder;
    const unsigned dimensions = ONE_OF(unsigned, 4, 4, 4, 4, 6, 3, 1, 2, 5, 7);
    const size_t kind = below(6);
    // The gradient of an extreme jumps where two elements change places.
    if (kind == 0) return reduce(b, ONE_NAME("amax", "amin"), unary(b, "detach", x), dimensions);
    if (kind == 1) return unary(b, "tanh", reduce(b, "mean", x, dimensions));
    if (kind == 2) {
        const ValueId spread = reduce(b, "logsumexp", x, dimensions);
        return binary(b, "mul", spread, number(maker, 0.125));
    }
    const ValueId sum = reduce(b, "sum", x, dimensions);
    const Shape before = shape_of(b, x);
    const Shape after = shape_of(b, sum);
    const double share = (double)shape_count(&after) / (double)shape_count(&before);
    return datatype_is_half(maker->made->datatype) ? reduce(b, "mean", x, dimensions)
                                                   : binary(b, "mul", sum, number(maker, share));
}

static ValueId random_loss(Maker *maker, ValueId x) {
    Builder *b = &maker->builder;
    const ValueId target = expand(b, pick(maker), maker->whole);
    const ValueId loss =
        build(b, ONE_NAME("mse_loss", "huber_loss", "soft_margin_loss"),
              ON(expand(b, x, maker->whole), target), WITH({"reduction", ONE_OF(double, 0, 2)}));
    const Shape shape = shape_of(b, loss);
    return unary(b, "tanh",
                 view(b, cast(b, loss, maker->made->datatype),
                      shape.rank > 0 ? shape : (Shape){3, {1, 1, 1}}));
}

// Values stay near 1, and no step magnifies an error much.
static ValueId random_step(Maker *maker) {
    Builder *b = &maker->builder;
    const ValueId x = pick(maker);
    const Shape shape = shape_of(b, x);
    switch (below(16)) {
    case 0:
    case 1: return unary(b, ONE_NAME("tanh", "sigmoid", "sin", "cos", "erf", "neg", "softsign"), x);
    case 2: return unary(b, ONE_NAME("log", "sqrt", "rsqrt", "log1p"), positive(maker, x));
    case 3:
        return build(b, "softplus", ON(unary(b, "tanh", x)), WITH({"beta", ONE_OF(double, 1, 2)}));
    case 4: return build(b, "gelu", ON(x), WITH({"approximate", (double)below(2)}));
    case 5:
    case 6:
        return binary(b, "mul", binary(b, ONE_NAME("add", "sub"), x, pick(maker)),
                      number(maker, 0.5));
    case 7: return binary(b, "mul", x, unary(b, "tanh", pick(maker)));
    case 8: return unary(b, "tanh", binary(b, "div", x, positive(maker, pick(maker))));
    case 9: return binary(b, ONE_NAME("mul", "div"), x, number(maker, ONE_OF(double, 1, 1, -1)));
    case 10:
        return unary(b, "tanh",
                     binary(b, "pow", positive(maker, x),
                            number(maker, ONE_OF(double, 1, 2, 3, 0.5, -0.5, -1, 1.5))));
    case 11: return where(b, random_condition(maker), x, pick(maker));
    case 12:
    case 13: return random_reduction(maker, x);
    case 14: return random_loss(maker, x);
    default: break;
    }
    if (below(2) == 0) return unary(b, "softmax", x);
    return view(b, unary(b, "tanh", view(b, x, shape_vector(shape_count(&shape)))), shape);
}

static void keep(RandomGraph *made, ValueId id) {
    for (size_t i = 0; i < made->output_count; i++)
        if (made->outputs[i].value == id) return;
    made->outputs[made->output_count++] = (Output){id, KEPT_AS_TENSOR};
}

void make_random_graph(RandomGraph *made, uint64_t seed, Datatype datatype) {
    seed_values(seed);
    *made = (RandomGraph){.datatype = datatype, .objective = {NO_VALUE, NULL, "test"}};
    // The mean's gradient would be too small for FP16.
    Maker maker = {
        made, {&made->graph}, random_shape(), .trains = seed % 3 > 0 && datatype != DATATYPE_FP16};
    Builder *b = &maker.builder;
    const bool is_long = seed % 16 == 0 && !datatype_is_half(datatype);
    ValueId last = NO_VALUE;
    for (size_t steps = is_long ? 60 : 1 + below(10); steps > 0; steps--) {
        last = random_step(&maker);
        maker.pool[maker.pool_count++] = last;
        if (below(8) == 0) keep(made, last);
    }
    if (below(8) == 0) keep(made, random_condition(&maker));
    if (maker.trains) {
        const ValueId weights = add_random_input(&maker, shape_of(b, last), datatype);
        last = made->objective.loss = unary(b, "mean", binary(b, "mul", last, weights));
    }
    keep(made, last);
    assert_ok(b->status);
    name_views(&made->graph);
}

Plan *plan_random_graph(RandomGraph *made, FusionPolicy policy) {
    device.backend->fusion_policy = policy;
    Plan *plan = make_plan(&made->graph, made->specs, made->outputs, made->output_count,
                           made->objective.loss == NO_VALUE ? NULL : &made->objective);
    device.backend->fusion_policy = FUSE_LARGE;
    return plan;
}
