// The policy-gradient surrogate with a KL penalty. The KL terms are summed as one flat array, so
// the speed does not depend on how many actions a row has.
#include "kernels/math/infinity.h"
#include "kernels/ops/loss.h"

enum { LOG_PROBS, OLD_LOG_PROBS, ADVANTAGES, OLD_PROBS, NEW_PROBS };
enum { LOSS_OUT, SURROGATE_OUT, KL_OUT };
enum { MAX_KL = FIRST_PARAMETER, MASK };

FORMULA void trpo_surrogate(const real *in, real *out, const real *p) {
    out[0] = weighted(in[ADVANTAGES], -real_exp(in[LOG_PROBS] - in[OLD_LOG_PROBS]));
    out[1] = weighted(p[TERM_SCALE] * in[3], out[0]);
}

FORMULA bool is_left_out(real old_prob, real new_prob, bool masks) {
    const bool small = masks ? (old_prob <= REAL(1e-8)) | (new_prob <= REAL(1e-8)) : old_prob == 0;
    return small & !isnan(old_prob) & !isnan(new_prob);
}

#if defined(__CUDACC__) && REAL_BITS == 32
// Makes a probability and its reciprocal both normal. The term and its slope share that reciprocal.
FORMULA real normalizer_of(real new_prob) {
    return real_abs(new_prob) < 4 * FLT_MIN ? 0x1p24F : 0.25F;
}

FORMULA real over_new_prob(real x, real new_prob) {
    return (x * normalizer_of(new_prob)) * real_reciprocal(new_prob * normalizer_of(new_prob));
}
#else
FORMULA real over_new_prob(real x, real new_prob) {
    return x / new_prob;
}
#endif

// ln(old / new). Adding FLT_MIN keeps a logarithm from the subnormals, and only changes terms that
// are negligible.
FORMULA real log_ratio(real old_prob, real new_prob) {
#if !defined(REAL_BITS) || REAL_BITS == 64
    return real_log(old_prob) - real_log(new_prob);
#elif defined(__CUDACC__)
    const real scale = normalizer_of(new_prob);
    const real binary = hardware_log2(old_prob * scale + FLT_MIN) - hardware_log2(new_prob * scale);
    const real series = log1p_series(over_new_prob(old_prob - new_prob, new_prob));
    return real_abs(binary) < 0.125F ? series : binary * REAL(M_LN2);
#else
    // A division is cheaper than a second logarithm. Scaling keeps it within range.
    const bool is_tiny = new_prob < 0x1p-64F;
    const bool is_huge = new_prob > 0x1p64F;
    const real scale = is_tiny ? 0x1p64F : (is_huge ? 0x1p-64F : 1);
    const real of_huge = new_prob > FLT_MAX ? -REAL(INFINITY) : REAL(-64 * M_LN2);
    const real of_scale = is_tiny ? REAL(64 * M_LN2) : (is_huge ? of_huge : 0);
    const real logarithm =
        real_log_of_normal(old_prob / (real_abs(new_prob) * scale) + FLT_MIN) + of_scale;
    return (old_prob < 0) | (new_prob < 0) ? NAN : logarithm;
#endif
}

// A mask leaves out the subnormals, which are costly to take logarithms of.
FORMULA void kl_term(const real *in, real *out, bool masks) {
    const real gap =
        masks ? real_log_of_normal(in[0]) - real_log_of_normal(in[1]) : log_ratio(in[0], in[1]);
    out[0] = is_left_out(in[0], in[1], masks) ? 0 : in[0] * gap;
}

FORMULA void kl_slope(const real *in, real *out, const real *p, bool masks) {
    const real pull = in[0] * p[TERM_SCALE];
    if (masks) {
        out[1] = (is_left_out(in[0], in[1], true) ? 0 : -pull / in[1]) * in[2];
    } else {
        // An infinite slope must not reach a loss that gives this term no weight.
        const real slope = over_new_prob(-(pull * in[2]), in[1]);
        out[1] = (pull * in[2] == 0) & !isnan(in[1]) ? 0 : slope;
    }
}

#define KL_KERNELS(name, masks)                                                                    \
    FORMULA void name##_forward(const real *in, real *out, const real *p) {                        \
        kl_term(in, out, masks);                                                                   \
    }                                                                                              \
    FORMULA void name##_backward(const real *in, real *out, const real *p) {                       \
        kl_term(in, out, masks);                                                                   \
        kl_slope(in, out, p, masks);                                                               \
    }                                                                                              \
    KERNEL(name##_forward, LOOP_SUM, 2, 1);                                                        \
    KERNEL(name##_backward, LOOP_SUM, 3, 2)

// Gives the three outputs from the two terms, and also merges two upstream gradients.
FORMULA void trpo_combine(const real *in, real *out, const real *p) {
    out[LOSS_OUT] = in[0] + weighted(p[MAX_KL], in[1]);
    out[SURROGATE_OUT] = in[0];
    out[KL_OUT] = in[1];
}

KERNEL(trpo_surrogate, LOOP_SUM, 4, 2);
KL_KERNELS(trpo_kl, false);
KL_KERNELS(trpo_masked_kl, true);
KERNEL(trpo_combine, LOOP_MAP, 2, 3);

#ifdef OP_ROW

// Intermediate results, in the computed type so that half types are rounded once.
typedef struct {
    Tensor surrogate;
    Tensor kl;
    Tensor upstream;
    Tensor kl_terms; // only without a reduction
    size_t bytes;
} Workspace;

static bool is_reduced(const Call *call) {
    return call->parameters[REDUCTION] != REDUCTION_NONE;
}

static Tensor carve(const Call *call, Workspace *workspace, const Shape *shape) {
    Tensor tensor = {NULL, datatype_computed(call->inputs[0].datatype), *shape};
    if (call->scratch) tensor.data = (char *)call->scratch + workspace->bytes;
    workspace->bytes += round_up(tensor_bytes(&tensor) + 1, DEVICE_ALIGNMENT);
    return tensor;
}

static Workspace workspace_of(const Call *call) {
    Workspace workspace = {0};
    const Shape *result = &call->outputs[LOSS_OUT].shape;
    workspace.surrogate = carve(call, &workspace, result);
    workspace.kl = carve(call, &workspace, result);
    workspace.upstream = carve(call, &workspace, result);
    if (!is_reduced(call))
        workspace.kl_terms = carve(call, &workspace, &call->inputs[OLD_PROBS].shape);
    return workspace;
}

static Status infer(Call *call) {
    TRY(op_check_same_shape(call, OLD_LOG_PROBS, LOG_PROBS));
    TRY(op_check_same_shape(call, ADVANTAGES, LOG_PROBS));
    TRY(op_check_same_shape(call, NEW_PROBS, OLD_PROBS));
    const Shape *batch = &call->inputs[LOG_PROBS].shape;
    const Shape *probs = &call->inputs[OLD_PROBS].shape;
    if (!dims_unify(call->symbols, probs->dims[0], batch->dims[0]))
        return fail(STATUS_SHAPE_MISMATCH,
                    "input \"old_probs\" has shape %s, and \"log_probs\" has %s: they need the "
                    "same first dimension",
                    shape_text(probs).text, shape_text(batch).text);
    for (int i = LOSS_OUT; i <= KL_OUT; i++)
        call->outputs[i] = loss_output(call, &call->inputs[LOG_PROBS]);
    return STATUS_OK;
}

static Status prepare(Call *call) {
    call->scratch_bytes = workspace_of(call).bytes;
    return STATUS_OK;
}

// results[0] = first + weight * second, where an absent tensor is 0.
static void combine(Lane *lane, const Tensor *first, const Tensor *second, double weight,
                    const Tensor *results, int result_count) {
    Map map = {
        .formula = &trpo_combine_formula,
        .datatype = results->datatype,
        .shape = results->shape,
        .inputs = {map_operand(first, &results->shape), map_operand(second, &results->shape)},
        .parameters = {[MAX_KL] = weight}};
    map.inputs[0].constant = map.inputs[1].constant = 0;
    for (int i = 0; i < result_count; i++) map.outputs[i] = map_operand(&results[i], &map.shape);
    map_launch(lane, &map);
}

// The map over one of the two terms, which is the output `term` and has `weight` in the loss.
static Map term_map(Lane *lane, const Call *call, const Formula *formula, int term, double weight,
                    Tensor *upstream) {
    Map map = op_map(call, formula);
    map.sum_divisor = loss_divisor(call, &map.shape);
    map.parameters[TERM_SCALE] = 1 / map.sum_divisor;
    bool has_upstream = false;
    for (int i = LOSS_OUT; i <= KL_OUT; i++) has_upstream |= tensor_is_present(&call->upstream[i]);
    if (has_upstream) {
        combine(lane, &call->upstream[term], &call->upstream[LOSS_OUT], weight, upstream, 1);
    } else {
        map.parameters[TERM_SCALE] *= weight;
        *upstream = (Tensor){0};
    }
    return map;
}

static void launch_surrogate(Lane *lane, const Call *call, const Workspace *workspace) {
    Tensor upstream = workspace->upstream;
    Map map = term_map(lane, call, &trpo_surrogate_formula, SURROGATE_OUT, 1, &upstream);
    for (int i = LOG_PROBS; i <= ADVANTAGES; i++)
        map.inputs[i] = map_operand(&call->inputs[i], &map.shape);
    map.inputs[3] = map_operand(&upstream, &map.shape);
    map.outputs[1] = map_operand(&call->gradients[LOG_PROBS], &map.shape);
    if (is_reduced(call))
        map.sum = workspace->surrogate;
    else
        map.outputs[0] = map_operand(&workspace->surrogate, &map.shape);
    map_launch(lane, &map);
}

static void launch_kl(Lane *lane, const Call *call, const Workspace *workspace) {
    const Tensor *gradient = &call->gradients[NEW_PROBS];
    static const Formula *const formulas[2][2] = {
        {&trpo_kl_forward_formula, &trpo_kl_backward_formula},
        {&trpo_masked_kl_forward_formula, &trpo_masked_kl_backward_formula}};
    const Formula *formula = formulas[call->parameters[MASK] != 0][gradient->data != NULL];
    Tensor upstream = workspace->upstream;
    Map map = term_map(lane, call, formula, KL_OUT, call->parameters[MAX_KL], &upstream);
    map.shape = call->inputs[OLD_PROBS].shape;
    upstream.shape = (Shape){2, {tensor_count(&upstream), 1}};
    map.inputs[0] = map_operand(&call->inputs[OLD_PROBS], &map.shape);
    map.inputs[1] = map_operand(&call->inputs[NEW_PROBS], &map.shape);
    map.inputs[2] = map_operand(&upstream, &map.shape);
    map.outputs[0] = map_operand(&workspace->kl_terms, &map.shape);
    map.outputs[1] = map_operand(gradient, &map.shape);
    if (is_reduced(call)) map.sum = workspace->kl;
    map_launch(lane, &map);
    if (is_reduced(call)) return;
    const Axis actions = axis_of(&workspace->kl_terms.shape, 1);
    lane->backend->sum_axis(lane, &workspace->kl_terms, actions, &workspace->kl, 1);
}

static void launch(Lane *lane, const Call *call) {
    const Workspace workspace = workspace_of(call);
    launch_surrogate(lane, call, &workspace);
    launch_kl(lane, call, &workspace);
    combine(lane, &workspace.surrogate, &workspace.kl, call->parameters[MAX_KL], call->outputs, 3);
}

const Op op_trpo_loss = {
    .name = "trpo_loss",
    .summary = "-exp(log_probs - old_log_probs) * advantages + max_kl * KL(old_probs, new_probs)",
    .inputs = {{"log_probs", .rank = 1, GRADIENT("grad_log_probs")},
               {"old_log_probs", .rank = 1, .derivative = DERIVATIVE_CONSTANT},
               {"advantages", .rank = 1, .derivative = DERIVATIVE_CONSTANT},
               {"old_probs", .rank = 2, .derivative = DERIVATIVE_CONSTANT},
               {"new_probs", .rank = 2, GRADIENT("grad_new_probs")}},
    .outputs = {LOSS_OUTPUT,
                {"surrogate", .gradient = "grad_surrogate"},
                {"kl", .gradient = "grad_kl"}},
    .parameters = {REDUCTION_PARAMETER, REAL_PARAMETER("max_kl", 0.01),
                   FLAG_PARAMETER("mask", false)},
    .is_loss = true,
    .infer = infer,
    .prepare = prepare,
    .forward = launch,
    .backward = launch,
};

#endif
