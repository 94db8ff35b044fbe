#include "daemon/graph/facts.h"

#include "daemon/graph/builder.h"
#include "kernels/math/scalar.h"

#define ORDINARY 1e30
#define LARGEST_FP16 65504.0

static const Range everything = {-(double)INFINITY, (double)INFINITY};

static Doubt worse(Doubt a, Doubt b) {
    return a > b ? a : b;
}

Fact fact_between(double low, double high) {
    return (Fact){{low, high}, everything};
}

static Fact not_a_number(void) {
    return (Fact){everything, everything, OR_NOT_FINITE, true};
}

Fact fact_unknown(Datatype datatype) {
    if (datatype == DATATYPE_BOOL) return fact_between(0, 1);
    const double span = ldexp(1, 8 * (int)datatype_size(datatype));
    if (datatype_is_signed_integer(datatype)) return fact_between(-span / 2, span / 2 - 1);
    if (datatype_is_integer(datatype)) return fact_between(0, span - 1);
    const double most = datatype == DATATYPE_FP16 ? LARGEST_FP16 : ORDINARY;
    return (Fact){{-most, most}, everything, OR_NOT_FINITE};
}

static Range hull(Range a, Range b) {
    return (Range){fmin(a.low, b.low), fmax(a.high, b.high)};
}

static Range overlap(Range a, Range b) {
    return (Range){fmax(a.low, b.low), fmin(a.high, b.high)};
}

static bool is_within(Range inner, Range outer) {
    return inner.low >= outer.low && inner.high <= outer.high;
}

Fact fact_union(Fact a, Fact b) {
    return (Fact){hull(a.range, b.range), hull(a.past_end, b.past_end), worse(a.doubt, b.doubt),
                  a.has_nan || b.has_nan};
}

static Fact fact_of_element(const void *element, Datatype datatype) {
    if (datatype_is_float(datatype)) {
        const double number = load_double(element, datatype, 0);
        return isnan(number) ? not_a_number() : fact_between(number, number);
    }
    const double number = (double)load_integer(element, datatype, 0);
    const bool is_exact =
        fabs(number) <= LARGEST_INTEGER && (number >= 0 || datatype != DATATYPE_UINT64);
    return is_exact ? fact_between(number, number) : fact_unknown(datatype);
}

Fact fact_of_literal(const Graph *graph, ValueId id) {
    enum { MOST_READ = 64 };
    const Value *value = &graph->values[id];
    const Numbers *numbers = &graph->literals[value->index];
    const Datatype datatype = value->type.datatype;
    const size_t count = shape_count(&value->type.shape);
    uint64_t room[MOST_READ] = {0};
    char *cursor = (char *)room;
    if (count == 0 || count > MOST_READ ||
        numbers->read(numbers, datatype, count, sink_to_memory(&cursor)) != STATUS_OK)
        return fact_unknown(datatype);
    Fact fact = fact_of_element(room, datatype);
    for (size_t i = 1; i < count; i++)
        fact =
            fact_union(fact, fact_of_element((char *)room + i * datatype_size(datatype), datatype));
    return fact;
}

static void launch_call(Lane *lane, void *call) {
    op_launch(lane, call);
}

// By the op's own kernel, where each input is one number.
static bool evaluate(const Call *described, const Fact *inputs, Fact *result) {
    Call call = *described;
    uint64_t elements[MAX_INPUTS + 1] = {0};
    Doubt doubt = CERTAIN;
    for (int i = 0; i < MAX_INPUTS; i++) {
        Tensor *input = &call.inputs[i];
        if (!tensor_is_present(input)) continue;
        const double number = inputs[i].range.low;
        const bool is_float = datatype_is_float(input->datatype);
        if (!fact_is_point(inputs[i]) || (!is_float && fabs(number) > LARGEST_INTEGER))
            return false;
        doubt = worse(doubt, inputs[i].doubt);
        *input = (Tensor){&elements[i], input->datatype};
        if (is_float)
            store_double(input->data, input->datatype, 0, number);
        else
            store_integer(input->data, input->datatype, 0, (uint64_t)(int64_t)number);
    }
    if (!call.op->is_elementwise || call.op->is_loss || doubt == OR_NOT_FINITE ||
        op_infer(&call) != STATUS_OK ||
        (doubt == OR_NAN && !datatype_is_float(call.outputs[0].datatype)))
        return false;
    call.outputs[0].data = &elements[MAX_INPUTS];
    cpu_evaluate((Work){launch_call, &call});
    *result = fact_of_element(call.outputs[0].data, call.outputs[0].datatype);
    result->doubt = worse(result->doubt, doubt);
    return true;
}

// ∞ − ∞ leaves that end open.
static Range add_ranges(Range a, Range b) {
    return overlap((Range){a.low + b.low, a.high + b.high}, everything);
}

static Range negated(Range range) {
    return (Range){-range.high, -range.low};
}

static bool is_finite(Range range) {
    return isfinite(range.low) && isfinite(range.high);
}

static Fact add(Fact a, Fact b) {
    Fact sum = {add_ranges(a.range, b.range),
                overlap(add_ranges(a.past_end, b.range), add_ranges(a.range, b.past_end)),
                worse(a.doubt, b.doubt)};
    const bool may_cancel = isnan(a.range.low + b.range.high) || isnan(a.range.high + b.range.low);
    if (may_cancel) sum.doubt = worse(sum.doubt, OR_NAN);
    // An infinity stays so, or meets its opposite.
    if (fact_is_point(sum) && !is_finite(sum.range) && sum.doubt == OR_NOT_FINITE &&
        (a.doubt != OR_NOT_FINITE ? !is_finite(a.range)
                                  : b.doubt != OR_NOT_FINITE && !is_finite(b.range)))
        sum.doubt = OR_NAN;
    return sum;
}

static Fact subtract(Fact a, Fact b) {
    Fact difference = add(a, (Fact){negated(b.range), everything, b.doubt});
    difference.range = overlap(difference.range, add_ranges(a.past_end, negated(b.past_end)));
    return difference;
}

static Fact zero_times(Fact zero, Fact other) {
    if (fact_is_point(other) && !is_finite(other.range)) return not_a_number();
    // A model's precision may still narrow it.
    const bool is_sure =
        other.doubt == CERTAIN && is_within(other.range, (Range){-LARGEST_FP16, LARGEST_FP16});
    return (Fact){{0, 0}, everything, worse(zero.doubt, is_sure ? CERTAIN : OR_NAN)};
}

static Fact multiply(Fact a, Fact b) {
    if (fact_is_zero(a)) return zero_times(a, b);
    if (fact_is_zero(b)) return zero_times(b, a);
    const double corners[] = {a.range.low * b.range.low, a.range.low * b.range.high,
                              a.range.high * b.range.low, a.range.high * b.range.high};
    Fact product = {{corners[0], corners[0]}, everything, worse(a.doubt, b.doubt)};
    for (size_t i = 0; i < COUNT_OF(corners); i++)
        product.range =
            hull(product.range, isnan(corners[i]) ? everything : (Range){corners[i], corners[i]});
    if (!is_finite(a.range) || !is_finite(b.range)) product.doubt = worse(product.doubt, OR_NAN);
    return product;
}

Fact fact_of_products(Fact a, Fact b, Datatype datatype) {
    if (a.has_nan || b.has_nan) return not_a_number();
    return fact_is_zero(a) || fact_is_zero(b) ? multiply(a, b) : fact_unknown(datatype);
}

static bool excludes_zero(Fact fact) {
    return fact.range.low > 0 || fact.range.high < 0;
}

static Fact divide(Fact a, Fact b, Datatype datatype) {
    if (fact_is_zero(a) && fact_is_zero(b)) return not_a_number();
    if (b.doubt == CERTAIN && excludes_zero(b))
        return multiply(a, fact_between(1 / b.range.high, 1 / b.range.low));
    return fact_is_zero(a) ? (Fact){{0, 0}, everything, worse(a.doubt, OR_NAN)}
                           : fact_unknown(datatype);
}

static Fact flag(bool may_be_false, bool may_be_true) {
    return fact_between(may_be_false ? 0 : 1, may_be_true ? 1 : 0);
}

static Fact truth_of(Fact fact) {
    return flag(!excludes_zero(fact), !fact_is_zero(fact) || fact.doubt != CERTAIN);
}

// Each op is named with whether it holds of a difference below, at and above zero.
static bool compare(const char *op, const Fact *in, Fact *result) {
    static const struct {
        const char *op;
        bool holds[3];
    } table[] = {{"lt", {true, false, false}}, {"le", {true, true, false}},
                 {"eq", {false, true, false}}, {"ne", {true, false, true}},
                 {"ge", {false, true, true}},  {"gt", {false, false, true}}};
    for (size_t row = 0; row < COUNT_OF(table); row++) {
        if (strcmp(table[row].op, op) != 0) continue;
        const Fact difference = subtract(in[0], in[1]);
        const Range range = difference.doubt == CERTAIN ? difference.range : everything;
        const bool may[] = {range.low < 0, range.low <= 0 && range.high >= 0, range.high > 0};
        bool outcomes[2] = {false, false};
        for (size_t i = 0; i < COUNT_OF(may); i++) outcomes[table[row].holds[i]] |= may[i];
        *result = flag(outcomes[false], outcomes[true]);
        return true;
    }
    return false;
}

static Fact bound(Fact a, Fact b, double (*choose)(double, double), Datatype datatype) {
    if (a.doubt != CERTAIN || b.doubt != CERTAIN) return fact_unknown(datatype);
    return fact_between(choose(a.range.low, b.range.low), choose(a.range.high, b.range.high));
}

static Fact convert(Fact x, Datatype datatype) {
    if (datatype == DATATYPE_BOOL) return truth_of(x);
    if (datatype_is_float(datatype)) return x;
    if (x.doubt != CERTAIN) return fact_unknown(datatype);
    const bool is_whole = x.range.low == trunc(x.range.low) && fact_is_point(x);
    return is_whole ? x : fact_between(trunc(x.range.low), trunc(x.range.high));
}

static Fact apply(const Call *call, const Fact *in, Datatype datatype) {
#define IS(text) (strcmp(call->op->name, text) == 0)
    const Fact yes = fact_between(1, 1);
    const bool is_flag = datatype == DATATYPE_BOOL;
    Fact result;
    if (compare(call->op->name, in, &result)) return result;
    if (IS("cast")) return convert(in[0], datatype);
    if (IS("logical_not")) return subtract(yes, truth_of(in[0]));
    if (IS("logical_and")) return bound(truth_of(in[0]), truth_of(in[1]), fmin, datatype);
    if (IS("logical_or")) return bound(truth_of(in[0]), truth_of(in[1]), fmax, datatype);
    if (IS("minimum")) return bound(in[0], in[1], fmin, datatype);
    if (IS("maximum") || (IS("add") && is_flag)) return bound(in[0], in[1], fmax, datatype);
    if (IS("position") && in[0].range.low >= 0) return in[0];
    if (IS("add") || IS("wrapping_cast")) return add(in[0], in[1]);
    if (IS("sub")) return subtract(in[0], in[1]);
    if (IS("neg")) return subtract(fact_between(0, 0), in[0]);
    if (IS("mul")) return multiply(in[0], in[1]);
    if (IS("div")) return divide(in[0], in[1], datatype);
    if (IS("exp")) return (Fact){{exp(in->range.low), exp(in->range.high)}, everything, in->doubt};
    const double factor = parameter_named(call, "factor");
    return IS("scale") ? multiply(in[0], fact_between(factor, factor)) : fact_unknown(datatype);
#undef IS
}

static double rounded(double number, Datatype datatype) {
    uint64_t element = 0;
    store_double(&element, datatype, 0, number);
    return load_double(&element, datatype, 0);
}

// Integers wrap, floats round, and what is made of ordinary numbers is taken to be ordinary.
static Fact fit(Fact fact, Datatype datatype, bool is_of_ordinary) {
    const Fact unknown = fact_unknown(datatype);
    const bool is_inside = is_within(fact.range, unknown.range);
    if (!datatype_is_float(datatype)) return is_inside ? fact : unknown;
    if (!is_inside && is_of_ordinary && fact.range.low <= 0 && fact.range.high >= 0) {
        fact.range = overlap(fact.range, unknown.range);
        fact.doubt = OR_NOT_FINITE;
    }
    fact.range = (Range){rounded(fact.range.low, datatype), rounded(fact.range.high, datatype)};
    // Rounding may make two positions equal.
    const double exact = datatype_is_half(datatype) ? 0 : 1 / (double)FLT_EPSILON;
    if (!is_within(fact.range, (Range){-exact, exact})) fact.past_end = everything;
    return fact;
}

static Fact choose(const Fact *in) {
    const Fact condition = truth_of(in[0]);
    if (!fact_is_point(condition)) return fact_union(in[1], in[2]);
    return in[fact_is_zero(condition) ? 2 : 1];
}

Fact fact_after(const Call *call, const Fact *inputs, Datatype datatype) {
    if (strcmp(call->op->name, "where") == 0) return choose(inputs);
    bool is_of_ordinary = true;
    for (int i = 0; i < MAX_INPUTS; i++) {
        if (!tensor_is_present(&call->inputs[i])) continue;
        if (inputs[i].has_nan)
            return datatype_is_float(datatype) ? not_a_number() : fact_unknown(datatype);
        is_of_ordinary &= is_within(inputs[i].range, (Range){-2 * ORDINARY, 2 * ORDINARY});
    }
    Fact result;
    if (evaluate(call, inputs, &result)) return result;
    return fit(apply(call, inputs, datatype), datatype, is_of_ordinary);
}
