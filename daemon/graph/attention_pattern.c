#include "daemon/graph/attention_pattern.h"

#include "daemon/graph/builder.h"
#include "daemon/graph/constants.h"
#include "daemon/graph/row_rules.h"

#include <math.h>

enum { CONDITION, IF_TRUE, IF_FALSE };
enum { MOST_STEPS = 8 };

// Adding this to a score leaves nothing of the score, in FP32.
#define OVERWHELMING (-1e30)

// NaN unless every element is one literal.
static double filler_of(const Uses *uses, ValueId id) {
    const Node *expand = writer_of(uses, before_conversions(uses, id), "expand");
    double number = 0;
    return literal_number(uses->graph, before_conversions(uses, expand ? expand->inputs[0] : id),
                          &number)
               ? number
               : (double)NAN;
}

static double parameter_of(const Uses *uses, const Node *node, const char *name) {
    Call call;
    row_describe(&call, uses->graph, node, NULL);
    return parameter_named(&call, name);
}

static int rank_of(const Uses *uses, ValueId id) {
    return graph_type(uses->graph, id)->shape.rank;
}

// The node behind any conversions, if no more than `readers` read each value on the way.
static const Node *private_writer(const Uses *uses, ValueId id, size_t readers) {
    const ValueId first = before_conversions(uses, id);
    for (; reader_count(uses, id) <= readers; id = writer_of(uses, id, NULL)->inputs[0])
        if (id == first) return writer_of(uses, id, NULL);
    return NULL;
}

// For where(test(x), 0, x): the test's node.
static const Node *zeroing_test(const Uses *uses, const Node *node, const char *test) {
    if (!node || !node_is(node, "where") || filler_of(uses, node->inputs[IF_TRUE]) != 0)
        return NULL;
    return writer_of(uses, node->inputs[CONDITION], test);
}

// Whether it is amax(scores, -1, keepdim) == -inf.
static bool finds_blind_queries(const Uses *uses, const Node *test, ValueId scores) {
    const Node *peak = writer_of(uses, test->inputs[0], "amax");
    if (!peak || peak->inputs[0] != scores || filler_of(uses, test->inputs[1]) != -(double)INFINITY)
        return false;
    Call call;
    row_describe(&call, uses->graph, peak, NULL);
    const int rank = rank_of(uses, scores);
    return rank > 0 && rank_of(uses, peak->outputs[0]) == rank &&
           op_dimension_bits(&call, rank) == 1U << (rank - 1);
}

// Returns the node that gives the scores, masks included.
static const Node *pass_softmax(const Uses *uses, AttentionPattern *pattern) {
    const Node *node = private_writer(uses, pattern->last->inputs[0], 1);
    const Node *test = zeroing_test(uses, node, "isnan");
    if (test && test->inputs[0] == node->inputs[IF_FALSE]) {
        pattern->zeroing = ZERO_ANY_NAN;
        node = private_writer(uses, test->inputs[0], 2);
    }
    if (!node || !node_is(node, "softmax")) return NULL;
    const double dim = parameter_of(uses, node, "dim");
    if (dim != -1 && dim != rank_of(uses, node->inputs[0]) - 1) return NULL;
    node = private_writer(uses, node->inputs[0], 1);

    // The op `attention` zeroes a blind query's scores, and then its result.
    test = zeroing_test(uses, node, "eq");
    const Node *end = only_reader(uses, pattern->result, NULL);
    if (end && node_converts_floats(uses->graph, end))
        end = only_reader(uses, end->outputs[0], NULL);
    if (!test || pattern->zeroing != ZERO_NONE || zeroing_test(uses, end, "eq") != test ||
        !finds_blind_queries(uses, test, node->inputs[IF_FALSE]))
        return node;
    pattern->zeroing = ZERO_BLIND;
    pattern->result = end->outputs[0];
    return private_writer(uses, node->inputs[IF_FALSE], 2);
}

// For where(flags, x, fill) or where(flags, fill, x): adds the mask, and returns x.
static ValueId add_mask(const Uses *uses, const Node *node, AttentionPattern *pattern) {
    const bool is_inverted = filler_of(uses, node->inputs[IF_TRUE]) <= OVERWHELMING;
    const double fill = filler_of(uses, node->inputs[is_inverted ? IF_TRUE : IF_FALSE]);
    // A bias that was found is added later, as the kernel does. One that is found next comes
    // earlier, and only minus infinity hides it.
    if (!(fill <= OVERWHELMING) || pattern->mask_count == MOST_KEY_MASKS ||
        graph_type(uses->graph, node->inputs[CONDITION])->datatype != DATATYPE_BOOL ||
        (pattern->mask_count > 0 && (!isinf(fill) || !isinf(pattern->fill))))
        return NO_VALUE;
    pattern->fill = fill;
    pattern->masks[pattern->mask_count++] = (KeyMask){node->inputs[CONDITION], is_inverted};
    return node->inputs[is_inverted ? IF_FALSE : IF_TRUE];
}

// Flags are a quarter of the bytes, and let the kernel pass over keys that no query sees.
static bool add_bias(const Uses *uses, ValueId bias, AttentionPattern *pattern) {
    const Node *choice = writer_of(uses, before_conversions(uses, bias), "where");
    AttentionPattern masked = *pattern;
    if (choice && graph_type(uses->graph, bias)->datatype != DATATYPE_FP64 &&
        filler_of(uses, add_mask(uses, choice, &masked)) == 0) {
        *pattern = masked;
        return true;
    }
    if (pattern->bias != NO_VALUE || (pattern->mask_count > 0 && !isinf(pattern->fill)))
        return false;
    pattern->bias = bias;
    return true;
}

// NOLINTNEXTLINE(misc-no-recursion): it goes MOST_STEPS deep
static bool find_scores(const Uses *uses, const Node *node, int steps, AttentionPattern *pattern) {
    if (!node || steps == MOST_STEPS) return false;
    if (node_is(node, "matmul")) {
        pattern->first = node;
        return true;
    }
    for (int side = 0; node_is(node, "add") && side < 2; side++) {
        AttentionPattern tried = *pattern;
        if (pattern->scale != 1 || !add_bias(uses, node->inputs[1 - side], &tried) ||
            !find_scores(uses, private_writer(uses, node->inputs[side], 1), steps + 1, &tried))
            continue;
        *pattern = tried;
        return true;
    }
    double factor = 1;
    ValueId scores = scaled_input(uses->graph, node, &factor);
    if (scores != NO_VALUE)
        pattern->scale *= factor;
    else if (node_is(node, "where") && pattern->scale == 1)
        scores = add_mask(uses, node, pattern);
    return scores != NO_VALUE &&
           find_scores(uses, private_writer(uses, scores, 1), steps + 1, pattern);
}

static bool is_plain_product(const Uses *uses, const Node *node) {
    return rank_of(uses, node->inputs[0]) >= 2 && rank_of(uses, node->inputs[1]) >= 2 &&
           parameter_of(uses, node, "transpose_a") == 0;
}

// A mask could have repeated a single query or key.
static bool keeps_lengths(const Uses *uses, const AttentionPattern *pattern) {
    for (int back = 0; back < 2; back++)
        if (length_from_end(uses->graph, pattern->first->outputs[0], back) !=
            length_from_end(uses->graph, pattern->last->inputs[0], back))
            return false;
    return true;
}

bool attention_pattern_find(const Uses *uses, const Node *node, AttentionPattern *pattern) {
    if (!node_is(node, "matmul") || !is_plain_product(uses, node) ||
        parameter_of(uses, node, "transpose_b") != 0)
        return false;
    *pattern = (AttentionPattern){.last = node,
                                  .value = node->inputs[1],
                                  .bias = NO_VALUE,
                                  .scale = 1,
                                  .result = node->outputs[0]};
    if (!find_scores(uses, pass_softmax(uses, pattern), 0, pattern) ||
        !is_plain_product(uses, pattern->first) || !keeps_lengths(uses, pattern))
        return false;
    pattern->query = pattern->first->inputs[0];
    pattern->key = pattern->first->inputs[1];
    pattern->is_key_transposed = parameter_of(uses, pattern->first, "transpose_b") == 0;
    return true;
}
