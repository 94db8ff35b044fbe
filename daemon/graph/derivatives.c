// Each op's gradients, in terms of other ops. Where a function has a kink, they are PyTorch's.
#include "daemon/graph/derivatives.h"

#include "daemon/graph/derivation.h"
#include "kernels/ops/reduction.h"

#include <string.h>

static const Shape *input_shape(const Derivation *d, size_t input) {
    return &d->call.inputs[input].shape;
}

static ValueId zeros_like(Derivation *d, size_t input) {
    const Tensor *like = &d->call.inputs[input];
    return expand(&d->builder, constant(&d->builder, 0, like->datatype), like->shape);
}

// The node's own `dim`, for an op that takes it on.
static Keyword same_dim(const Derivation *d) {
    return (Keyword){"dim", parameter_named(&d->call, "dim")};
}

static bool is_chosen(const Derivation *d, const char *name, const char *choice) {
    const Parameter *parameter = d->call.op->parameters;
    while (strcmp(parameter->name, name) != 0) parameter++;
    return strcmp(parameter->choices[(int)parameter_named(&d->call, name)], choice) == 0;
}

// Products that are summed afterwards must not be rounded first.
static ValueId through_mul(Derivation *d, size_t input) {
    Builder *b = &d->builder;
    const ValueId g = upstream_of(d, 0);
    const ValueId other = input_of(d, 1 - input);
    if (shape_equal(input_shape(d, input), &d->call.outputs[0].shape))
        return binary(b, "mul", g, other);
    return binary(b, "mul", widen(b, g), widen(b, other));
}

// A bound that is a parameter leaves x nothing at a tie, and one that is an input leaves it half.
static ValueId through_clamp(Derivation *d, size_t input) {
    enum { X, MIN, MAX };
    if (input_of(d, MIN) == NO_VALUE && input_of(d, MAX) == NO_VALUE) {
        if (isinf(parameter_named(&d->call, "min")))
            return formula_of(d, "where(lt(x, max), g, 0)");
        if (isinf(parameter_named(&d->call, "max")))
            return formula_of(d, "where(gt(x, min), g, 0)");
        return formula_of(d, "where(logical_and(gt(x, min), lt(x, max)), g, 0)");
    }
    if (input == X)
        return formula_of(d, "where(logical_or(lt(x, min), gt(x, max)), 0, "
                             "where(ne(eq(x, min), eq(x, max)), g / 2, g))");
    if (input == MIN)
        return formula_of(d, "where(gt(min, max), 0, "
                             "where(lt(x, min), g, where(gt(eq(x, min), eq(x, max)), g / 2, 0)))");
    return formula_of(d, "where(logical_or(gt(x, max), gt(min, max)), g, "
                         "where(lt(eq(x, min), eq(x, max)), g / 2, 0))");
}

// A reduction's result or its gradient, with a 1 for each reduced dimension.
static ValueId unreduced(Derivation *d, ValueId value) {
    return view(&d->builder, value, reduced_shape(&d->call));
}

static ValueId through_sum(Derivation *d, size_t input) {
    return expand(&d->builder, unreduced(d, upstream_of(d, 0)), *input_shape(d, input));
}

// Equal extremes share it.
static ValueId through_extreme(Derivation *d, size_t input) {
    Builder *b = &d->builder;
    const ValueId g = widen(b, unreduced(d, upstream_of(d, 0)));
    const ValueId is_extreme = binary(b, "eq", input_of(d, input), unreduced(d, output_of(d, 0)));
    const ValueId count = reduce(b, "sum", is_extreme, reduced_dimensions(&d->call));
    const ValueId share = binary(b, "div", g, count);
    return where(b, is_extreme, share, constant(b, 0, datatype_of(b, g)));
}

static ValueId through_cumsum(Derivation *d, size_t input) {
    (void)input;
    const bool reverse = parameter_named(&d->call, "reverse") == 0;
    return build(&d->builder, "cumsum", ON(upstream_of(d, 0)),
                 WITH(same_dim(d), {"reverse", reverse}));
}

static ValueId through_topk(Derivation *d, size_t input) {
    const ValueId zeros = zeros_like(d, input);
    return build(&d->builder, "scatter_add", ON(zeros, output_of(d, 1), upstream_of(d, 0)),
                 WITH(same_dim(d)));
}

static ValueId through_permute(Derivation *d, size_t input) {
    Dimensions inverse = {input_shape(d, input)->rank};
    for (int i = 0; i < inverse.count; i++)
        inverse.items[op_dimension_at(&d->call, i, inverse.count)] = i;
    return build(&d->builder, "permute", ON(upstream_of(d, 0)),
                 WITH({"dims", .dimensions = inverse}));
}

enum { TABLE, INDEX, SOURCE };

static ValueId through_scatter_add(Derivation *d, size_t input) {
    (void)input;
    return build(&d->builder, "gather", ON(upstream_of(d, 0), input_of(d, INDEX)),
                 WITH(same_dim(d)));
}

static ValueId through_index_copy(Derivation *d, size_t input) {
    const ValueId g = upstream_of(d, 0);
    const ValueId index = input_of(d, INDEX);
    if (input == SOURCE) return build(&d->builder, "index_select", ON(g, index), WITH(same_dim(d)));
    return build(&d->builder, "index_copy", ON(g, index, zeros_like(d, SOURCE)), WITH(same_dim(d)));
}

// A factor of a product, as matrices.
typedef struct {
    ValueId value;
    bool is_transposed;
} Factor;

static Factor transposed(Factor factor) {
    return (Factor){factor.value, !factor.is_transposed};
}

static ValueId multiply(Derivation *d, Factor left, Factor right) {
    return build(&d->builder, "matmul", ON(left.value, right.value),
                 WITH({"transpose_a", left.is_transposed}, {"transpose_b", right.is_transposed},
                      {"tf32", parameter_named(&d->call, "tf32")}));
}

// One matrix, whose rows are all but the last dimension.
static ValueId as_rows(Builder *b, ValueId x) {
    const Shape shape = shape_of(b, x);
    if (shape.rank == 0) return x;
    const Shape rows = shape_leading(&shape, shape.rank - 1);
    return view(b, x, (Shape){2, {shape_product(b->graph->symbols, &rows), shape.dims[rows.rank]}});
}

static ValueId unsqueezed(Builder *b, ValueId x, int dimension) {
    return build(b, "unsqueeze", ON(x), WITH({"dim", .dimensions = {1, {dimension}}}));
}

static bool has_same_batch(const Builder *b, ValueId x, ValueId y) {
    const Shape shapes[] = {shape_of(b, x), shape_of(b, y)};
    const Shape first = shape_leading(&shapes[0], shapes[0].rank - 2);
    const Shape second = shape_leading(&shapes[1], shapes[1].rank - 2);
    return shape_equal(&first, &second);
}

static ValueId through_matmul(Derivation *d, size_t input) {
    Builder *b = &d->builder;
    Factor left = {input_of(d, 0), parameter_named(&d->call, "transpose_a") != 0};
    Factor right = {input_of(d, 1), parameter_named(&d->call, "transpose_b") != 0};
    Factor g = {upstream_of(d, 0)};
    if (input_shape(d, 1)->rank == 1) {
        right = (Factor){unsqueezed(b, right.value, -1)};
        g.value = unsqueezed(b, g.value, -1);
    }
    if (input_shape(d, 0)->rank == 1) {
        left = (Factor){unsqueezed(b, left.value, -2)};
        g.value = unsqueezed(b, g.value, -2);
    }
    // One product over all rows spares a weight a gradient for each member of the batch.
    if (input_shape(d, 1)->rank <= 2 && !left.is_transposed) {
        left.value = as_rows(b, left.value);
        g.value = as_rows(b, g.value);
    }
    const Factor own = input == 0 ? left : right;
    Factor other = transposed(input == 0 ? right : left);
    if (!has_same_batch(b, own.value, g.value)) {
        g.value = widen(b, g.value);
        other.value = widen(b, other.value);
    }
    const Factor first = input == 0 ? g : other;
    const Factor second = input == 0 ? other : g;
    const ValueId gradient = own.is_transposed ? multiply(d, transposed(second), transposed(first))
                                               : multiply(d, first, second);
    return view(b, sum_to(b, gradient, shape_of(b, own.value)), *input_shape(d, input));
}

static ValueId through_linear(Derivation *d, size_t input) {
    enum { X, WEIGHT };
    const ValueId g = upstream_of(d, 0);
    if (input == X) return multiply(d, (Factor){g}, (Factor){input_of(d, WEIGHT)});
    const Factor rows = {as_rows(&d->builder, g), true};
    return multiply(d, rows, (Factor){as_rows(&d->builder, input_of(d, X))});
}

static ValueId sum_along_dim(Derivation *d, const char *formula) {
    return reduce(&d->builder, "sum", formula_of(d, formula),
                  1U << op_checked_dimension(&d->call, 0));
}

static ValueId through_softmax(Derivation *d, size_t input) {
    (void)input;
    const ValueId total = sum_along_dim(d, "g * y");
    return binary(&d->builder, "mul", output_of(d, 0),
                  binary(&d->builder, "sub", upstream_of(d, 0), total));
}

static ValueId through_log_softmax(Derivation *d, size_t input) {
    (void)input;
    const ValueId total = sum_along_dim(d, "g");
    return binary(&d->builder, "sub", upstream_of(d, 0),
                  binary(&d->builder, "mul", formula_of(d, "exp(y)"), total));
}

static ValueId through_glu(Derivation *d, size_t input) {
    Builder *b = &d->builder;
    const size_t half = d->call.outputs[0].shape.dims[op_checked_dimension(&d->call, 0)];
    const double start = dim_is_known(half) ? (double)half : 1;
    const ValueId second =
        build(b, "slice", ON(input_of(d, input)), WITH(same_dim(d), {"start", start}));
    const ValueId gate = view(b, second, d->call.outputs[0].shape);
    const ValueId by_signal = binary(b, "mul", upstream_of(d, 0), unary(b, "sigmoid", gate));
    const ValueId closing = unary(b, "sigmoid", unary(b, "neg", gate));
    const ValueId by_gate = binary(b, "mul", formula_of(d, "g * y"), closing);
    return build(b, "concat", ON(by_signal, by_gate), WITH(same_dim(d)));
}

#define GELU_GATE "tanh(0.7978845608028654 * x * (1 + 0.044715 * square(x)))"

static ValueId through_gelu(Derivation *d, size_t input) {
    (void)input;
    if (is_chosen(d, "approximate", "none"))
        return formula_of(d, "g * (0.5 * (1 + erf(0.7071067811865476 * x)) + "
                             "0.3989422804014327 * x * exp(-0.5 * square(x)))");
    return formula_of(d, "0.5 * g * (1 + " GELU_GATE " + (1 - square(" GELU_GATE ")) * "
                         "0.7978845608028654 * x * (1 + 0.134145 * square(x)))");
}

// The gradient by one of trpo_loss's two terms, which is an output and has a weight in the loss.
static ValueId by_trpo_term(Derivation *d, size_t output, const char *weight) {
    Builder *b = &d->builder;
    const ValueId own = upstream_of(d, output);
    const ValueId of_loss = upstream_of(d, 0);
    const bool has_any =
        of_loss != NO_VALUE || upstream_of(d, 1) != NO_VALUE || upstream_of(d, 2) != NO_VALUE;
    ValueId total = formula_of(d, has_any && of_loss == NO_VALUE ? "0" : weight);
    if (of_loss != NO_VALUE) total = binary(b, "mul", total, of_loss);
    if (own != NO_VALUE) total = binary(b, "add", total, own);
    if (!is_chosen(d, "reduction", "mean")) return total;
    const double share = 1 / (double)input_shape(d, 0)->dims[0];
    return binary(b, "mul", total, constant(b, share, datatype_of(b, total)));
}

static ValueId through_trpo_loss(Derivation *d, size_t input) {
    Builder *b = &d->builder;
    if (input == 0) {
        const ValueId slope = formula_of(d, "-advantages * exp(log_probs - old_log_probs)");
        return binary(b, "mul", slope, by_trpo_term(d, 1, "1"));
    }
    const ValueId counts = formula_of(d, parameter_named(&d->call, "mask") != 0
                                             ? "gt(minimum(old_probs, new_probs), 1e-8)"
                                             : "ne(old_probs, 0)");
    const ValueId pull = where(b, counts, formula_of(d, "-old_probs"), formula_of(d, "0"));
    const ValueId slope =
        binary(b, "div", pull, where(b, counts, input_of(d, input), formula_of(d, "1")));
    return binary(b, "mul", slope, unsqueezed(b, by_trpo_term(d, 2, "max_kl"), -1));
}

// clang-format off
static const Rule rules[] = {
    {"add", {"g", "g"}, .rounds_once = true},
    {"sub", {"g", "-g"}, .rounds_once = true},
    {"mul", .function = through_mul, .rounds_once = true},
    {"div", {"g / b", "-g * (y / b)"}},
    {"pow", {"where(eq(b, 0), 0, g * (b * pow(a, b - 1)))",
             "where(logical_and(eq(a, 0), ge(b, 0)), 0, g * (y * log(a)))"}},
    {"minimum", {"where(gt(a, b), 0, where(eq(a, b), g / 2, g))",
                 "where(lt(a, b), 0, where(eq(a, b), g / 2, g))"}},
    {"maximum", {"where(lt(a, b), 0, where(eq(a, b), g / 2, g))",
                 "where(gt(a, b), 0, where(eq(a, b), g / 2, g))"}},
    {"clamp", .function = through_clamp},
    {"neg", {"-g"}, .rounds_once = true},
    {"abs", {"g * sign(x)"}, .rounds_once = true},
    {"sign", .function = zeros_like, .rounds_once = true},
    {"floor", .function = zeros_like, .rounds_once = true},
    {"square", {"2 * g * x"}},
    {"sqrt", {"g / (2 * y)"}},
    {"rsqrt", {"-0.5 * g * y * y * y"}},
    {"exp", {"g * y"}},
    {"expm1", {"g * exp(x)"}},
    {"log", {"g / x"}, .rounds_once = true},
    {"log1p", {"g / (1 + x)"}},
    {"sin", {"g * cos(x)"}},
    {"cos", {"-g * sin(x)"}},
    {"erf", {"g * 1.1283791670955126 * exp(-square(x))"}},
    {"where", {NULL, "where(condition, g, 0)", "where(condition, 0, g)"}, .rounds_once = true},

    {"sum", .function = through_sum, .rounds_once = true},
    {"amax", .function = through_extreme, .rounds_once = true},
    {"amin", .function = through_extreme, .rounds_once = true},
    {"cumsum", .function = through_cumsum, .rounds_once = true},
    {"topk", .function = through_topk, .rounds_once = true},

    {"expand", {"g"}, .rounds_once = true},
    {"permute", .function = through_permute, .rounds_once = true},
    {"scatter_add", {"g"}, through_scatter_add, .rounds_once = true},
    {"index_copy", .function = through_index_copy, .rounds_once = true},
    {"matmul", .function = through_matmul, .rounds_once = true},

    // The rest have backward functions, so their rules serve only for second derivatives.
    {"cast", .is_linear = true},
    {"gather", .is_linear = true},
    {"index_select", .is_linear = true},
    {"mean", .is_linear = true},
    {"reshape", .is_linear = true},
    {"scale", .is_linear = true},
    {"slice", .is_linear = true},
    {"squeeze", .is_linear = true},
    {"unsqueeze", .is_linear = true},
    {"linear", {NULL, NULL, "g"}, through_linear, .rounds_once = true},

    {"celu", {"g * where(gt(x, 0), 1, y / alpha + 1)"}},
    {"elu", {"g * where(gt(x, 0), 1, y + alpha)"}},
    {"selu", {"g * where(gt(x, 0), 1.0507009873554805, y + 1.7580993408473768)"}},
    {"gelu", .function = through_gelu},
    {"glu", .function = through_glu},
    {"logsigmoid", {"g * sigmoid(-x)"}},
    {"mish", {"g * (tanh(softplus(x)) + x * sigmoid(x) * (1 - square(tanh(softplus(x)))))"}},
    {"sigmoid", {"g * y * sigmoid(-x)"}},
    {"silu", {"g * sigmoid(x) * (1 + x * sigmoid(-x))"}},
    {"softplus", {"g * where(gt(beta * x, threshold), 1, sigmoid(beta * x))"}},
    {"softsign", {"g / square(1 + abs(x))"}},
    {"tanh", {"g * (1 - square(y))"}},
    {"tanhshrink", {"g * square(tanh(x))"}},
    {"softmax", .function = through_softmax},
    {"log_softmax", .function = through_log_softmax},
    {"trpo_loss", .function = through_trpo_loss},
};
// clang-format on

const Rule *rule_for(const Op *op) {
    for (const Rule *rule = rules; rule < rules + COUNT_OF(rules); rule++)
        if (strcmp(rule->op, op->name) == 0) return rule;
    return NULL;
}
