#include "daemon/onnx/corrections.h"

#include "daemon/onnx/adaptation.h"
#include "daemon/onnx/matrix_reads.h"
#include "daemon/onnx/phrases.h"

// The matrix that a node reads gains scale · left · right, with each of those transposed if so.
typedef struct {
    ValueId left;
    ValueId right;
    bool are_transposed;
    double scale;
} Factors;

static Factors factors_of(const Blueprint *blueprint, const Correction *correction,
                          const ValueId *values) {
    const Adaptation *adaptation = blueprint->network.adaptation;
    const Wire *wires = &blueprint->inputs[blueprint->network.input_count + 2 * correction->target];
    const bool are_transposed =
        adaptation->targets[correction->target].is_turned != correction->read->is_transposed;
    return (Factors){values[wires[!are_transposed]], values[wires[are_transposed]], are_transposed,
                     adaptation_scale(adaptation)};
}

static ValueId transposed_if(Builder *b, ValueId matrix, bool is_wanted) {
    return is_wanted ? permuted(b, matrix, ORDER(1, 0)) : matrix;
}

static ValueId times(Builder *b, ValueId x, ValueId factor, bool is_transposed) {
    return is_transposed ? build(b, "linear", ON(x, factor, NO_VALUE), NULL)
                         : binary(b, "matmul", x, factor);
}

// Given the product or the choice of rows that `left` has been through.
static ValueId finish(Builder *b, ValueId narrow, Factors factors) {
    return times(b, scaled(b, narrow, factors.scale), factors.right, factors.are_transposed);
}

static ValueId product_term(Builder *b, const Step *product, size_t input, Factors factors,
                            ValueId other) {
    const ValueId x =
        transposed_if(b, other, integer_of(product, input == 0 ? "transB" : "transA"));
    if (attribute_of(product, "alpha")) factors.scale *= real_of(product, "alpha");
    if (input == 1) return finish(b, times(b, x, factors.left, factors.are_transposed), factors);
    const ValueId narrow =
        binary(b, "matmul", transposed_if(b, factors.right, factors.are_transposed), x);
    return binary(b, "matmul", transposed_if(b, factors.left, factors.are_transposed),
                  scaled(b, narrow, factors.scale));
}

static ValueId table_term(Builder *b, Step gather, Factors factors) {
    const ValueId in[MAX_FIXED_PORTS] = {transposed_if(b, factors.left, factors.are_transposed),
                                         gather.in[1]};
    gather.in = in;
    return finish(b, gather.node->rule->translate(b, &gather), factors);
}

static bool gains_term(const MatrixRead *read) {
    return read->kind == READ_AS_FACTOR || read->kind == READ_AS_TABLE;
}

ValueId correct_input(Builder *b, const Step *s, const Correction *correction,
                      const ValueId *values) {
    const ValueId matrix = s->in[correction->read->input];
    if (gains_term(correction->read)) return matrix;
    const Factors factors = factors_of(s->blueprint, correction, values);
    return binary(b, "add", matrix,
                  finish(b, transposed_if(b, factors.left, factors.are_transposed), factors));
}

ValueId correct_result(Builder *b, const Step *s, const Correction *correction,
                       const ValueId *values) {
    const MatrixRead *read = correction->read;
    if (!gains_term(read) || has_failed(b)) return s->out[0];
    const Factors factors = factors_of(s->blueprint, correction, values);
    const BlueprintNode *reader = &s->blueprint->nodes[read->node];
    const ValueId term = read->kind == READ_AS_TABLE
                             ? table_term(b, *s, factors)
                             : product_term(b, &(Step){.node = reader}, read->input, factors,
                                            values[reader->inputs[1 - read->input]]);
    return binary(b, "add", s->out[0], reshaped(b, term, shape_of(b, s->out[0])));
}
