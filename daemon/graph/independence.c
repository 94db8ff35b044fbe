#include "daemon/graph/independence.h"

#include "daemon/graph/axis_rules.h"
#include "daemon/graph/row_rules.h"

#include <stdlib.h>

// Where a value has the rows. Zero is a value that all rows share.
typedef struct {
    size_t span; // how many positions each row takes along the axis; it may be a symbol
    int axis;
} Rows;

typedef struct {
    const Graph *graph;
    Rows *rows; // by value
    const Node *node;
    const AxisRule *rule;
    Call call;
} Proof;

static Rows rows_of(const Proof *proof, ValueId id) {
    return graph_has(proof->graph, id) ? proof->rows[id] : (Rows){0};
}

static const Shape *input_shape(const Proof *proof, size_t input) {
    return &graph_type(proof->graph, proof->node->inputs[input])->shape;
}

static const char *input_name(const Proof *proof, size_t input) {
    return proof->graph->values[proof->node->inputs[input]].name;
}

static const Shape *output_shape(const Proof *proof) {
    return &graph_type(proof->graph, proof->node->outputs[0])->shape;
}

static int place(const Proof *proof, size_t input, int axis) {
    const InputAxis from = {&proof->call, input, axis, input_shape(proof, input)->rank,
                            output_shape(proof)->rank};
    const int placed = proof->rule->place(&from);
    return placed >= 0 && placed < from.output_rank ? placed : NO_AXIS;
}

static size_t product_after(Symbols *symbols, const Shape *shape, int axis) {
    size_t product = 1;
    for (int i = 0; i < shape->rank; i++)
        if (i > axis) product = dims_multiply(symbols, product, shape->dims[i]);
    return product;
}

// False if a position along the new axis would hold parts of two rows.
static bool regroup(const Proof *proof, Rows from, Rows *to) {
    Symbols *symbols = proof->graph->symbols;
    const size_t row =
        dims_multiply(symbols, from.span, product_after(symbols, input_shape(proof, 0), from.axis));
    const size_t position = product_after(symbols, output_shape(proof), to->axis);
    return position > 0 && dim_divide(symbols, row, position, &to->span) && to->span > 0;
}

static Status follow_rows(const Proof *proof, size_t input, Rows *result) {
    const Rows from = rows_of(proof, proof->node->inputs[input]);
    Rows to = {from.span, place(proof, input, from.axis)};
    if (to.axis == NO_AXIS || (proof->rule->regroups && !regroup(proof, from, &to)))
        return fail(STATUS_BAD_PROGRAM,
                    "it works across the rows of \"%s\", which are its dimension %d",
                    input_name(proof, input), from.axis);
    if (result->span > 0 &&
        (result->axis != to.axis || !dims_unify(proof->graph->symbols, result->span, to.span)))
        return fail(STATUS_BAD_PROGRAM, "it pairs a row of \"%s\" with other rows",
                    input_name(proof, input));
    *result = to;
    return STATUS_OK;
}

// Whatever else runs along the rows has to be the same for each.
static Status check_is_shared(const Proof *proof, size_t input, int rows_axis) {
    const Shape *shape = input_shape(proof, input);
    const bool broadcasts = input < MAX_INPUTS && (proof->rule->broadcasting >> input & 1);
    for (int axis = 0; axis < shape->rank; axis++)
        if (place(proof, input, axis) == rows_axis && !(broadcasts && shape->dims[axis] == 1))
            return fail(STATUS_BAD_PROGRAM,
                        "dimension %d of \"%s\" runs along the rows, so a row's result would "
                        "depend on its place",
                        axis, input_name(proof, input));
    return STATUS_OK;
}

static bool has_rows(const Proof *proof, size_t input) {
    return rows_of(proof, proof->node->inputs[input]).span > 0;
}

static Status follow_node(Proof *proof, const Node *node) {
    proof->node = node;
    size_t first = 0;
    while (first < node->input_count && !has_rows(proof, first)) first++;
    if (first == node->input_count) return STATUS_OK;
    proof->rule = axis_rule_for(node->op);
    if (!proof->rule)
        return fail(STATUS_BAD_PROGRAM, "this op is not known to keep the rows of \"%s\" apart",
                    input_name(proof, first));
    row_describe(&proof->call, proof->graph, node, NULL);
    Rows result = {0};
    for (size_t i = first; i < node->input_count; i++)
        if (has_rows(proof, i)) TRY(follow_rows(proof, i, &result));
    for (size_t i = 0; i < node->input_count; i++)
        if (!has_rows(proof, i)) TRY(check_is_shared(proof, i, result.axis));
    for (size_t i = 0; i < node->output_count; i++)
        if (node->outputs[i] != NO_VALUE) proof->rows[node->outputs[i]] = result;
    return STATUS_OK;
}

static Status check_output(const Proof *proof, ValueId id) {
    const Rows rows = rows_of(proof, id);
    if (rows.span > 0 && rows.axis == 0) return STATUS_OK;
    return fail(STATUS_BAD_PROGRAM, "output \"%s\" does not have the rows as its dimension 0",
                proof->graph->values[id].name);
}

static Status prove(Proof *proof, const Independence *claim) {
    const Graph *source = claim->source;
    for (size_t i = 0; i < claim->input_count; i++)
        proof->rows[claim->typed->inputs[claim->inputs[i]]] = (Rows){1, 0};
    for (const Node *node = source->nodes; node < source->nodes + source->node_count; node++)
        TRY(status_at(follow_node(proof, node), node->origin));
    for (size_t i = 0; i < claim->output_count; i++) TRY(check_output(proof, claim->outputs[i]));
    return STATUS_OK;
}

Status graph_prove_independence(const Independence *claim) {
    Proof proof = {claim->typed, calloc(claim->typed->value_count + 1, sizeof(Rows))};
    const Status status = proof.rows ? prove(&proof, claim) : fail_out_of_host_memory();
    free(proof.rows);
    return status;
}
