#include "tests/unit/core_reference.h"

#include <string.h>

static Wanted times(Wanted a, Wanted b) {
    return (Wanted){a.value * b.value, a.scale * b.scale};
}

static Wanted scaled(Wanted a, double factor) {
    return times(a, wanted_value(factor));
}

static Wanted plus(Wanted a, Wanted b) {
    return (Wanted){a.value + b.value, a.scale + b.scale};
}

static double divisor_of(const Call *call, size_t count) {
    return has_choice(call, "reduction", "mean") ? (double)count : 1;
}

static Wanted *reduced(const Call *call, Wanted *terms, size_t count) {
    if (has_choice(call, "reduction", "none")) return terms;
    Wanted *total = wanted_array(1);
    *total = wanted_sum(terms, count, divisor_of(call, count));
    return total;
}

// The gradient that reaches each of a loss's `count` terms through one output.
static Wanted *term_gradients(const Call *call, int output, size_t count) {
    bool has_any = false;
    for (int i = 0; i < MAX_OUTPUTS; i++) has_any |= tensor_is_present(&call->upstream[i]);
    const Tensor *upstream = &call->upstream[output];
    const double *given = tensor_is_present(upstream) ? download(upstream) : NULL;
    const double fallback = !has_any && output == 0;
    const size_t stride = has_choice(call, "reduction", "none");
    const double divisor = divisor_of(call, count);
    Wanted *gradients = wanted_array(count);
    for (size_t i = 0; i < count; i++)
        gradients[i] = wanted_value((given ? given[i * stride] : fallback) / divisor);
    return gradients;
}

static Reference squared_hinge_loss(const Call *call) {
    const size_t count = tensor_count(&call->inputs[0]);
    const double *predicted = download(&call->inputs[0]);
    const double *label = download(&call->inputs[1]);
    Wanted *terms = wanted_array(count);
    Wanted *gradient = term_gradients(call, 0, count);
    for (size_t i = 0; i < count; i++) {
        const double margin = label[i] * predicted[i];
        const Wanted gap = margin > 1 ? wanted_value(0) : (Wanted){1 - margin, 1 + fabs(margin)};
        terms[i] = scaled(gap, gap.value);
        gradient[i] = times(gradient[i], scaled(gap, -2 * label[i]));
    }
    return (Reference){{reduced(call, terms, count)}, {gradient}};
}

// Gives each row's divergence, and its slope by each new probability.
static Wanted *divergences(const Call *call, Wanted *slopes) {
    const size_t rows = call->inputs[3].shape.dims[0];
    const size_t actions = call->inputs[3].shape.dims[1];
    const double *old_probs = download(&call->inputs[3]);
    const double *new_probs = download(&call->inputs[4]);
    const double least = rounded_to(datatype_computed(call->inputs[3].datatype), 1e-8);
    const bool mask = parameter_of(call, "mask") != 0;
    Wanted *terms = wanted_array(rows * actions);
    for (size_t i = 0; i < rows * actions; i++) {
        const double p = old_probs[i];
        const double q = new_probs[i];
        if (!isnan(p) && !isnan(q) && (mask ? p <= least || q <= least : p == 0)) continue;
        terms[i] = scaled(plus(wanted_value(log(p)), wanted_value(-log(q))), p);
        slopes[i] = wanted_value(-p / q);
    }
    Wanted *sums = wanted_array(rows);
    for (size_t row = 0; row < rows; row++)
        sums[row] = wanted_sum(terms + row * actions, actions, 1);
    return sums;
}

static Reference trpo_loss(const Call *call) {
    const size_t rows = call->inputs[3].shape.dims[0];
    const size_t actions = call->inputs[3].shape.dims[1];
    const double max_kl = parameter_of(call, "max_kl");
    const double *log_probs = download(&call->inputs[0]);
    const double *old_log_probs = download(&call->inputs[1]);
    const double *advantages = download(&call->inputs[2]);
    const Wanted *by_loss = term_gradients(call, 0, rows);
    Wanted *by_log_probs = term_gradients(call, 1, rows);
    const Wanted *by_kl = term_gradients(call, 2, rows);
    Wanted *by_new_probs = wanted_array(rows * actions);
    Wanted *kl = divergences(call, by_new_probs);
    Wanted *surrogate = wanted_array(rows);
    Wanted *loss = wanted_array(rows);
    for (size_t row = 0; row < rows; row++) {
        surrogate[row] = wanted_value(-exp(log_probs[row] - old_log_probs[row]) * advantages[row]);
        loss[row] = plus(surrogate[row], scaled(kl[row], max_kl));
        by_log_probs[row] = times(surrogate[row], plus(by_log_probs[row], by_loss[row]));
        const Wanted upstream = plus(by_kl[row], scaled(by_loss[row], max_kl));
        for (size_t i = row * actions; i < (row + 1) * actions; i++)
            by_new_probs[i] = times(by_new_probs[i], upstream);
    }
    return (Reference){
        {reduced(call, loss, rows), reduced(call, surrogate, rows), reduced(call, kl, rows)},
        {[0] = by_log_probs, [4] = by_new_probs}};
}

typedef struct {
    Wanted y;
    Wanted by_x;
    Wanted by_alpha;
} SoftExponential;

enum { SERIES_TERMS = 20 };

// ((t - 1) e^t + 1) / t^2
static double growth_curvature(double t) {
    if (!(fabs(t) < 0.1)) return ((t - 1) * exp(t) + 1) / (t * t);
    double sum = 0;
    double power = 0.5;
    for (int k = 2; k < SERIES_TERMS; k++) {
        sum += (k - 1) * power;
        power *= t / (k + 1);
    }
    return sum;
}

// (ln(1 + w) - w / (1 + w)) / w^2
static double shrinkage_curvature(double w) {
    if (!(fabs(w) < 0.1)) return (log1p(w) - w / (1 + w)) / (w * w);
    double sum = 0;
    for (int k = SERIES_TERMS; k >= 2; k--) sum = (k - 1.0) / k - w * sum;
    return sum;
}

static SoftExponential soft_exponential_at(double x, double alpha) {
    const double w = -alpha * (x + alpha);
    SoftExponential at = {0};
    if (isnan(x) || isnan(alpha)) {
        at.y = at.by_x = at.by_alpha = wanted_value(NAN);
    } else if (alpha >= 0) {
        const double t = alpha == 0 ? 0 : alpha * x;
        at.y = plus(wanted_value(fabs(t) < DBL_MIN ? x : expm1(t) / alpha), wanted_value(alpha));
        at.by_x = wanted_value(exp(t));
        at.by_alpha = wanted_value(1 + x * x * growth_curvature(t));
    } else if (w > -1) {
        at.y = wanted_value(fabs(w) < DBL_MIN ? x + alpha : -log1p(w) / alpha);
        at.by_x = wanted_value(1 / (1 + w));
        at.by_alpha =
            wanted_value(1 / (1 + w) + (x + alpha) * (x + alpha) * shrinkage_curvature(w));
    }
    if (alpha < 0 && w != -1 && fabs(1 + w) < 0.05)
        at.y.scale = at.by_x.scale = at.by_alpha.scale = INFINITY;
    return at;
}

static Reference soft_exponential(const Call *call) {
    const Tensor *x = &call->inputs[0];
    const bool learned = tensor_is_present(&call->inputs[1]);
    const size_t count = tensor_count(x);
    const size_t channels = learned ? tensor_count(&call->inputs[1]) : 1;
    const size_t inner = channels == 1 ? count : axis_of(&x->shape, 1).inner;
    const size_t per_channel = count / max_size(channels, 1);
    const double *alpha = learned ? download(&call->inputs[1]) : call->parameters;
    const double *xs = download(x);
    const double *upstream = call->backward ? download(&call->upstream[0]) : xs;
    const Reference wanted = {{wanted_array(count)}, {wanted_array(count), wanted_array(channels)}};
    Wanted *terms = wanted_array(count); // by channel
    for (size_t i = 0; i < count; i++) {
        const size_t channel = i / inner % channels;
        const SoftExponential at = soft_exponential_at(xs[i], alpha[channel]);
        wanted.outputs[0][i] = at.y;
        wanted.gradients[0][i] = scaled(at.by_x, upstream[i]);
        terms[channel * per_channel + i / inner / channels * inner + i % inner] =
            scaled(at.by_alpha, upstream[i]);
    }
    for (size_t channel = 0; channel < channels; channel++)
        wanted.gradients[1][channel] = wanted_sum(terms + channel * per_channel, per_channel, 1);
    return wanted;
}

_Static_assert(LDBL_MANT_DIG >= 64, "a long double must hold every 64-bit integer");

long double *exact_values(const Tensor *tensor) {
    const size_t count = tensor_count(tensor);
    const void *bytes = download_bytes(tensor);
    const double *nearest = decode(tensor->datatype, bytes, count);
    long double *values = host_array(count, sizeof *values);
    for (size_t i = 0; i < count; i++) {
        values[i] = nearest[i];
        if (tensor->datatype == DATATYPE_INT64) values[i] = ((const int64_t *)bytes)[i];
        if (tensor->datatype == DATATYPE_UINT64) values[i] = ((const uint64_t *)bytes)[i];
    }
    return values;
}

static long double *linspace(double low, double high, size_t count) {
    long double *points = host_array(count, sizeof *points);
    const double step = count > 1 ? (high - low) / (double)(count - 1) : 0;
    for (size_t i = 0; i < count; i++)
        points[i] = (float)(i > 0 && i + 1 == count ? high : (double)i * step + low);
    return points;
}

static size_t count_below(const long double *boundaries, size_t count, long double x, bool right) {
    size_t below = 0;
    while (below < count) {
        const size_t middle = (below + count) / 2;
        if (right ? x < boundaries[middle] : x <= boundaries[middle])
            count = middle;
        else
            below = middle + 1;
    }
    return below;
}

static Reference digitize(const Call *call) {
    const Tensor *given = &call->inputs[1];
    const size_t count =
        tensor_is_present(given) ? tensor_count(given) : (size_t)parameter_of(call, "num_bins");
    const long double *boundaries =
        tensor_is_present(given)
            ? exact_values(given)
            : linspace(parameter_of(call, "low"), parameter_of(call, "high"), count);
    const long double *x = exact_values(&call->inputs[0]);
    const bool right = has_choice(call, "side", "right");
    const size_t elements = tensor_count(&call->inputs[0]);
    Wanted *bins = wanted_array(elements);
    for (size_t i = 0; i < elements; i++)
        bins[i].value = (double)count_below(boundaries, count, x[i], right);
    return (Reference){{bins}};
}

static Wanted sgd_direction(const UpdateSettings *settings, int64_t steps_taken, Wanted gradient,
                            Wanted *state) {
    if (settings->momentum == 0) return gradient;
    Wanted *buffer = &state[STATE_AVERAGE];
    *buffer = steps_taken == 0 ? gradient
                               : plus(scaled(*buffer, settings->momentum),
                                      scaled(gradient, 1 - settings->dampening));
    return settings->nesterov ? plus(gradient, scaled(*buffer, settings->momentum)) : *buffer;
}

static Wanted adam_direction(const UpdateSettings *settings, int64_t steps_taken, Wanted gradient,
                             Wanted *state) {
    const double t = (double)steps_taken + 1;
    Wanted *m = &state[STATE_AVERAGE];
    Wanted *v = &state[STATE_SQUARE_AVERAGE];
    *m = plus(scaled(*m, settings->beta1), scaled(gradient, 1 - settings->beta1));
    *v = plus(scaled(*v, settings->beta2), scaled(times(gradient, gradient), 1 - settings->beta2));
    if (settings->amsgrad) {
        if (!(v->value < state[STATE_MAX_SQUARE_AVERAGE].value))
            state[STATE_MAX_SQUARE_AVERAGE] = *v;
        v = &state[STATE_MAX_SQUARE_AVERAGE];
    }
    const double root = sqrt(v->value / (1 - pow(settings->beta2, t))) + settings->eps;
    return scaled(*m, 1 / (1 - pow(settings->beta1, t)) / root);
}

Stepped reference_step(const UpdateSettings *settings, int64_t steps_taken, double parameter,
                       double gradient, const double state[STATE_COUNT]) {
    Stepped next = {wanted_value(parameter)};
    for (int k = 0; k < STATE_COUNT; k++) next.state[k] = wanted_value(state[k]);
    Wanted g = wanted_value(settings->maximize ? -gradient : gradient);
    if (settings->algorithm == ALGORITHM_ADAMW)
        next.parameter = wanted_value(parameter * (1 - settings->lr * settings->weight_decay));
    else if (settings->weight_decay != 0)
        g = plus(g, wanted_value(settings->weight_decay * parameter));
    const Wanted direction = settings->algorithm == ALGORITHM_SGD
                                 ? sgd_direction(settings, steps_taken, g, next.state)
                                 : adam_direction(settings, steps_taken, g, next.state);
    next.parameter = plus(next.parameter, scaled(direction, -settings->lr));
    return next;
}

static Reference adam_step(const Call *call) {
    const UpdateSettings settings = {.lr = parameter_of(call, "lr"),
                                     .beta1 = parameter_of(call, "beta1"),
                                     .beta2 = parameter_of(call, "beta2"),
                                     .eps = parameter_of(call, "eps")};
    const int64_t steps_taken = (int64_t)parameter_of(call, "t");
    const size_t count = tensor_count(&call->inputs[0]);
    const double *in[4];
    for (int k = 0; k < 4; k++) in[k] = download(&call->inputs[k]);
    const Reference wanted = {{wanted_array(count), wanted_array(count), wanted_array(count)}};
    for (size_t i = 0; i < count; i++) {
        const double state[STATE_COUNT] = {in[2][i], in[3][i]};
        const Stepped next = reference_step(&settings, steps_taken, in[0][i], in[1][i], state);
        wanted.outputs[0][i] = next.parameter;
        wanted.outputs[1][i] = next.state[STATE_AVERAGE];
        wanted.outputs[2][i] = next.state[STATE_SQUARE_AVERAGE];
    }
    return wanted;
}

Reference core_reference(const Call *call) {
    const char *name = call->op->name;
    if (strcmp(name, "trpo_loss") == 0) return trpo_loss(call);
    if (strcmp(name, "squared_hinge_loss") == 0) return squared_hinge_loss(call);
    if (strcmp(name, "soft_exponential") == 0) return soft_exponential(call);
    if (strcmp(name, "digitize") == 0) return digitize(call);
    assert_string_equal(name, "adam_step");
    return adam_step(call);
}
