// The minimum of the plain and the clipped objective bounds the ratio on one side only: the side to
// which the advantage pushes it.
#include "kernels/ops/loss.h"

enum { LOG_PROBS, OLD_LOG_PROBS, ADVANTAGES };
enum { CLIP = FIRST_PARAMETER };

FORMULA real ratio_of(const real *in) {
    return real_exp(in[LOG_PROBS] - in[OLD_LOG_PROBS]);
}

FORMULA real bounded_ratio(const real *in, const real *p) {
    const real ratio = ratio_of(in);
    return in[ADVANTAGES] < 0 ? at_least(ratio, 1 - p[CLIP]) : at_most(ratio, 1 + p[CLIP]);
}

FORMULA real value(const real *in, const real *p) {
    return -bounded_ratio(in, p) * in[ADVANTAGES];
}

FORMULA real slope(const real *in, const real *p) {
    const real unclipped = value(in, p);
    return real_abs(bounded_ratio(in, p) - ratio_of(in)) > 0 ? 0 : unclipped;
}

LOSS_KERNELS(ppo_loss, 3, value, slope);
LOSS_ROW(ppo_loss,
         "-min(r * advantages, clamp(r, 1 - clip, 1 + clip) * advantages), r = exp(log_probs - "
         "old_log_probs)",
         loss_launch,
         .inputs = {{"log_probs", .rank = 1, GRADIENT("grad_log_probs")},
                    {"old_log_probs", .rank = 1, .derivative = DERIVATIVE_CONSTANT},
                    {"advantages", .rank = 1, .derivative = DERIVATIVE_CONSTANT}},
         .parameters = {REDUCTION_PARAMETER, RANGE_PARAMETER("clip", 0.2, 0, DBL_MAX)});
