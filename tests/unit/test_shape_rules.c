// What the catalogue's ops refuse before any kernel runs, and what they say.
#include "tests/unit/call.h"

#include <string.h>

#define FLOATS(rank, ...)                                                                          \
    {                                                                                              \
        NULL, DATATYPE_FP32, {                                                                     \
            rank, {                                                                                \
                __VA_ARGS__                                                                        \
            }                                                                                      \
        }                                                                                          \
    }
#define INDICES(rank, ...)                                                                         \
    {                                                                                              \
        NULL, DATATYPE_INT64, {                                                                    \
            rank, {                                                                                \
                __VA_ARGS__                                                                        \
            }                                                                                      \
        }                                                                                          \
    }

typedef struct {
    const char *op;
    const char *mentions;
    Tensor inputs[MAX_INPUTS];
    const char *parameter;
    double value;
} Refusal;

static const Refusal refusals[] = {
    {"celu", "\"alpha\" must not be 0", {FLOATS(1, 3)}, "alpha", 0},
    {"hardtanh", "(2) is above \"max_val\" (1)", {FLOATS(1, 3)}, "min_val", 2},
    {"threshold", "\"value\" is missing", {FLOATS(1, 3)}, "threshold", 1},
    {"prelu", "\"weight\" is missing", {FLOATS(2, 2, 3)}},
    {"prelu", "[2], and \"x\" has [2,3]", {FLOATS(2, 2, 3), FLOATS(1, 2)}},
    {"glu", "dimension 1 must be even", {FLOATS(2, 2, 3)}},
    {"glu", "must be even", {FLOATS(0, 0)}},
    {"glu", "\"dim\" is -3", {FLOATS(2, 2, 4)}, "dim", -3},
    {"softmax", "\"dim\" is 2", {FLOATS(2, 2, 4)}, "dim", 2},
    {"mse_loss", "[3,1], and \"y_pred\" has [3]", {FLOATS(1, 3), FLOATS(2, 3, 1)}},
    {"binary_cross_entropy", "does not broadcast", {FLOATS(1, 3), FLOATS(1, 3), FLOATS(1, 2)}},
    {"binary_cross_entropy", "does not broadcast", {FLOATS(1, 3), FLOATS(1, 3), FLOATS(2, 1, 3)}},
    {"cross_entropy", "[3], and the class indices", {FLOATS(2, 2, 3), INDICES(1, 3)}},
    {"cross_entropy", "[2,3], and the class indices", {FLOATS(2, 2, 3), INDICES(2, 2, 3)}},
    {"cross_entropy", "of an integer type", {FLOATS(2, 2, 3), FLOATS(1, 2)}},
    {"cross_entropy", "[2,4], and \"y_pred\" has [2,3]", {FLOATS(2, 2, 3), FLOATS(2, 2, 4)}},
    {"cross_entropy", "needs class indices", {FLOATS(1, 3), FLOATS(1, 3)}, "ignore_index", 0},
    {"cross_entropy", "for each class", {FLOATS(2, 2, 3), INDICES(1, 2), FLOATS(1, 2)}},
    {"cross_entropy", "at least one class", {FLOATS(2, 2, 0), INDICES(1, 2)}},
    {"nll_loss", "at least one class", {FLOATS(0, 0), INDICES(0, 0)}},
    {"nll_loss", "of an integer type", {FLOATS(2, 2, 3), FLOATS(2, 2, 3)}},
    {"ppo_loss", "[4], and \"log_probs\" has [3]", {FLOATS(1, 3), FLOATS(1, 3), FLOATS(1, 4)}},
    {"gae", "must have rank 2", {FLOATS(1, 3), FLOATS(1, 3), FLOATS(1, 3), FLOATS(1, 3)}},
    {"gae",
     "[3,2], and \"rewards\" has [2,3]",
     {FLOATS(2, 2, 3), FLOATS(2, 2, 3), FLOATS(2, 2, 3), INDICES(2, 3, 2)}},
    {"histogram", "the boundaries descend", {FLOATS(1, 3)}, "low", 101},
};

TEST(each_refusal_is_a_400_that_names_its_cause) {
    for (const Refusal *refusal = refusals; refusal < refusals + COUNT_OF(refusals); refusal++) {
        Call call = forward_call(refusal->op);
        memcpy(call.inputs, refusal->inputs, sizeof call.inputs);
        if (refusal->parameter) set_parameter(&call, refusal->parameter, refusal->value);
        if (status_http(op_infer(&call)) != 400 || !strstr(status_message(), refusal->mentions))
            fail_test("%s should say '%s'; the last message is '%s'", refusal->op,
                      refusal->mentions, status_message());
    }
}

int main(void) {
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(each_refusal_is_a_400_that_names_its_cause)};
    return cmocka_run_group_tests(tests, NULL, NULL);
}
