#include "daemon/graph/host_costs.h"

// In passes over memory.
enum { ELEMENTARY_WORK = 1, HEAVY_WORK = 3 };

static uint8_t work_of(const Term *term) {
    static const char *const plain[] = {
        "add",  "sub",   "mul",     "scale",   "neg",   "square", "abs",       "sign",
        "relu", "floor", "minimum", "maximum", "clamp", "div",    "relu_grad", "mean_grad"};
    if (term->operation.kind != OPERATION_FORMULA) return 0;
    for (size_t i = 0; i < COUNT_OF(plain); i++)
        if (node_is(term->node, plain[i])) return 0;
    const bool is_heavy = term->precision == DATATYPE_FP64 || node_is(term->node, "pow");
    return is_heavy ? HEAVY_WORK : ELEMENTARY_WORK;
}

// A value for each row is computed once however long the row is, but one for each column is
// computed in every row.
static bool comes_round_again(AccessPattern access, size_t count) {
    return access.length > 1 && access.inner * access.length < count;
}

// Its readers have been weighed.
// NOLINTNEXTLINE(misc-no-recursion): the parts of a node are one deep
static void weigh(Terms *terms, Term *term) {
    term->work = work_of(term);
    term->is_stored |= term->is_repeated && term->work > 0;
    const bool reduces = operation_reduces(term->operation.kind);
    for (int k = 0; k < term->argument_count; k++) {
        const Argument use = term->arguments[k];
        Term *argument = &terms->items[use.term];
        argument->is_repeated |=
            !reduces && ((term->is_repeated && !term->is_stored && use.access.length > 1) ||
                         comes_round_again(use.access, term->count));
        if (!term_is_value(terms, use.term)) weigh(terms, argument);
    }
}

void terms_weigh_for_host(Terms *terms) {
    const Graph *graph = terms->graph;
    for (size_t i = graph->node_count; i-- > 0;) {
        const Node *node = &graph->nodes[i];
        for (size_t k = 0; terms->fuses[i] && k < node->output_count; k++)
            if (graph_has(graph, node->outputs[k])) weigh(terms, &terms->items[node->outputs[k]]);
    }
}
