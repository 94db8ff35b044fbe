#include "daemon/graph/padding.h"

#include "daemon/graph/builder.h"
#include "daemon/graph/facts.h"
#include "protocol/array.h"

#include <math.h>

// A score so far below another has a weight of exactly zero, even in FP64.
#define HIDDEN_GAP 800.0
#define LARGEST_OPENING ((double)INT32_MAX)

typedef enum { FIRST, REST, PADDING, REGION_COUNT } Region;

enum { MAX_CELLS = REGION_COUNT * REGION_COUNT };

typedef struct {
    Fact *cells;     // NULL: nothing is known. Digit i of a cell's number is its region in length i
    bool may_be_nan; // before the end too, where the call alone would have a number
    bool is_peak;    // the largest along a length
    bool is_unchecked; // it may be infinite before the end, and needs a guard to be used
} Knowledge;

typedef struct {
    const Outline *outline;
    const Graph *graph;
    const Trails *trails;
    Padding *padding;
    Knowledge *values;
    bool *is_exposed; // by value
    Pool pool;
    Step step;
} Proof;

// Which positions to take along the lengths that a node works across.
typedef enum { ALL_POSITIONS, FIRST_POSITION, OWN_POSITIONS, PADDED_POSITIONS } Positions;

bool opening_allows(Opening opening, double first) {
    if (opening == OPENING_ANY) return true;
    return first >= 1 && first <= (opening == OPENING_ONE ? 1 : LARGEST_OPENING);
}

static int cell_count(const Proof *proof, ValueId id) {
    static const int counts[MAX_LENGTHS + 1] = {1, REGION_COUNT, MAX_CELLS};
    return counts[proof->trails[id].length_count];
}

static int weight_of(int trail) {
    return trail == 0 ? 1 : REGION_COUNT;
}

static Region region_of(int cell, int trail) {
    return (Region)(cell / weight_of(trail) % REGION_COUNT);
}

static bool is_padded(int cell) {
    return region_of(cell, 0) == PADDING || region_of(cell, 1) == PADDING;
}

static Datatype datatype_at(const Proof *proof, ValueId id) {
    return graph_type(proof->graph, id)->datatype;
}

static Fact fact_at(const Proof *proof, ValueId id, int cell) {
    const Fact *cells = proof->values[id].cells;
    if (cells) return cells[cell];
    return proof->graph->values[id].kind == VALUE_LITERAL ? fact_of_literal(proof->graph, id)
                                                          : fact_unknown(datatype_at(proof, id));
}

static bool is_taken(Positions positions, bool is_first, bool has_padding) {
    if (positions == ALL_POSITIONS) return true;
    if (positions == FIRST_POSITION) return is_first;
    return has_padding == (positions == PADDED_POSITIONS);
}

// Of the elements of an input on which those in a cell of the output depend.
static Fact input_fact(const Proof *proof, size_t input, int cell, Positions positions) {
    const ValueId id = proof->step.node->inputs[input];
    if (!graph_has(proof->graph, id)) return (Fact){0};
    const int count = proof->trails[id].length_count;
    Passage passages[MAX_LENGTHS];
    for (int i = 0; i < count; i++) passages[i] = step_passage(&proof->step, input, i);
    Fact fact = fact_unknown(datatype_at(proof, id));
    bool has_any = false;
    for (int own = 0; own < cell_count(proof, id); own++) {
        bool fits = true;
        bool is_first = true;
        bool has_padding = false;
        for (int i = 0; i < count; i++) {
            const Region region = region_of(own, i);
            if (!passages[i].is_across) fits &= region == region_of(cell, passages[i].trail);
            is_first &= !passages[i].is_across || region == FIRST;
            has_padding |= passages[i].is_across && region == PADDING;
        }
        if (!fits || !is_taken(positions, is_first, has_padding)) continue;
        fact = has_any ? fact_union(fact, fact_at(proof, id, own)) : fact_at(proof, id, own);
        has_any = true;
    }
    return fact;
}

// How many of an input's lengths the node works across. `last` gets the last of them.
static int count_crossed(const Proof *proof, size_t input, int *last) {
    const Node *node = proof->step.node;
    if (input >= node->input_count || node->inputs[input] == NO_VALUE) return 0;
    int count = 0;
    for (int i = 0; i < proof->trails[node->inputs[input]].length_count; i++) {
        if (!step_passage(&proof->step, input, i).is_across) continue;
        count++;
        *last = i;
    }
    return count;
}

static Status refuse(const Proof *proof, const char *why) {
    const Node *node = proof->step.node;
    int trail = 0;
    size_t input = 0;
    while (input + 1 < node->input_count && count_crossed(proof, input, &trail) == 0) input++;
    return fail(STATUS_BAD_PROGRAM, "it works across the length of \"%s\", %s",
                proof->graph->values[node->inputs[input]].name, why);
}

static Status add_guard(const Proof *proof, ValueId id, double limit) {
    Knowledge *known = &proof->values[id];
    for (int cell = 0; cell < cell_count(proof, id); cell++)
        if (fact_at(proof, id, cell).has_nan)
            return fail(STATUS_BAD_PROGRAM, "padding makes NaN of \"%s\"",
                        proof->graph->values[id].name);
    known->may_be_nan = known->is_unchecked = false;
    return ARRAY_APPEND(proof->padding->guards, proof->padding->guard_count, ((Guard){id, limit}));
}

static Knowledge *result_of(const Proof *proof) {
    return &proof->values[proof->step.node->outputs[0]];
}

static Datatype result_datatype(const Proof *proof) {
    return datatype_at(proof, proof->step.node->outputs[0]);
}

// For padding that leaves a result before the end as it is, if the fact holds.
static void rely_on(const Proof *proof, Fact padded) {
    result_of(proof)->may_be_nan |= padded.doubt != CERTAIN;
    result_of(proof)->is_unchecked |= padded.doubt == OR_NOT_FINITE;
}

// Each sets the fact of one cell of the node's result.
typedef Status CellRule(const Proof *proof, int cell, Fact *fact);

static Status of_anything(const Proof *proof, int cell, Fact *fact) {
    *fact = fact_unknown(result_datatype(proof));
    for (size_t i = 0; i < proof->step.node->input_count; i++) {
        const Fact input = input_fact(proof, i, cell, ALL_POSITIONS);
        if (input.has_nan && datatype_is_float(result_datatype(proof))) *fact = input;
    }
    return STATUS_OK;
}

static Status of_moved(const Proof *proof, int cell, Fact *fact) {
    const Node *node = proof->step.node;
    *fact = input_fact(proof, node_is(node, "embedding"), cell, ALL_POSITIONS);
    for (size_t i = 1; node_is(node, "concat") && i < node->input_count; i++)
        if (graph_has(proof->graph, node->inputs[i]))
            *fact = fact_union(*fact, input_fact(proof, i, cell, ALL_POSITIONS));
    return STATUS_OK;
}

static Status of_range(const Proof *proof, int cell, Fact *fact) {
    const double start = parameter_named(&proof->step.call, "start");
    const double step = parameter_named(&proof->step.call, "step");
    const Datatype datatype = result_datatype(proof);
    *fact = fact_unknown(datatype);
    if (cell_count(proof, proof->step.node->outputs[0]) == 1 || step != 1 ||
        start != floor(start) || fabs(start) > MAX_PADDED_LENGTH || datatype_is_half(datatype))
        return STATUS_OK;
    *fact = cell == FIRST ? fact_between(start, start)
                          : fact_between(start + 1, start + MAX_PADDED_LENGTH);
    if (cell == PADDING)
        fact->past_end.low = start;
    else
        fact->past_end.high = start - 1;
    return STATUS_OK;
}

static Status of_sum(const Proof *proof, int cell, Fact *fact) {
    const Fact terms = input_fact(proof, 0, cell, ALL_POSITIONS);
    if (!fact_is_zero(terms)) return of_anything(proof, cell, fact);
    *fact = fact_between(0, 0);
    fact->doubt = terms.doubt;
    return STATUS_OK;
}

static Status of_product(const Proof *proof, int cell, Fact *fact) {
    const Node *node = proof->step.node;
    if (node->input_count > 2 && graph_has(proof->graph, node->inputs[2]))
        return of_anything(proof, cell, fact);
    *fact = fact_of_products(input_fact(proof, 0, cell, ALL_POSITIONS),
                             input_fact(proof, 1, cell, ALL_POSITIONS), result_datatype(proof));
    return STATUS_OK;
}

static Status require_zeros(const Proof *proof, int cell, Fact terms) {
    if (is_padded(cell)) return STATUS_OK;
    rely_on(proof, terms);
    if (fact_is_zero(terms)) return STATUS_OK;
    return refuse(proof, terms.has_nan ? "and padding makes NaN there"
                                       : "and no mask is known to make the padding zero");
}

static Status of_sum_across(const Proof *proof, int cell, Fact *fact) {
    TRY(require_zeros(proof, cell, input_fact(proof, 0, cell, PADDED_POSITIONS)));
    return of_sum(proof, cell, fact);
}

static Status of_product_across(const Proof *proof, int cell, Fact *fact) {
    Monomial inner[2];
    for (size_t i = 0; i < COUNT_OF(inner); i++) {
        int trail = 0;
        if (count_crossed(proof, i, &trail) != 1) return refuse(proof, "twice at once");
        inner[i] = proof->trails[proof->step.node->inputs[i]].lengths[trail].inner;
    }
    if (!monomial_equal(inner[0], inner[1])) return refuse(proof, "and pairs unlike positions");
    TRY(require_zeros(proof, cell,
                      fact_of_products(input_fact(proof, 0, cell, PADDED_POSITIONS),
                                       input_fact(proof, 1, cell, PADDED_POSITIONS),
                                       result_datatype(proof))));
    return of_product(proof, cell, fact);
}

static bool is_far_below(Fact padded, Fact first) {
    return isfinite(first.range.low) && padded.range.high <= first.range.low - HIDDEN_GAP &&
           padded.range.high < first.range.low;
}

#define NOT_HIDDEN "and no mask is known to hide the padding"

// The padding's weights are zero. An infinity among its scores makes NaN of all.
static Status of_softmax_across(const Proof *proof, int cell, Fact *fact) {
    int trail = 0;
    if (count_crossed(proof, 0, &trail) != 1) return refuse(proof, "twice at once");
    const int kept = step_passage(&proof->step, 0, trail).trail;
    const Region region = region_of(cell, kept);
    const Fact padded = input_fact(proof, 0, cell, PADDED_POSITIONS);
    const Fact all = input_fact(proof, 0, cell, ALL_POSITIONS);
    const bool hides = is_far_below(padded, input_fact(proof, 0, cell, FIRST_POSITION));
    if (!is_padded(cell)) {
        if (!hides)
            return refuse(proof, padded.has_nan ? "and padding makes NaN there" : NOT_HIDDEN);
        result_of(proof)->may_be_nan |= padded.doubt != CERTAIN;
    }
    TRY(of_anything(proof, cell, fact));
    if (all.has_nan || !node_is(proof->step.node, "softmax")) return STATUS_OK;
    *fact = fact_between(0, hides && region == PADDING ? 0 : 1);
    fact->doubt = OR_NAN;
    fact->has_nan = all.range.high == -(double)INFINITY;
    return STATUS_OK;
}

static Status of_peak_across(const Proof *proof, int cell, Fact *fact) {
    const Fact padded = input_fact(proof, 0, cell, PADDED_POSITIONS);
    const Fact first = input_fact(proof, 0, cell, FIRST_POSITION);
    if (!is_padded(cell)) {
        if (padded.range.high > first.range.low) return refuse(proof, NOT_HIDDEN);
        rely_on(proof, padded);
    }
    *fact = input_fact(proof, 0, cell, ALL_POSITIONS);
    fact->range.low = first.range.low;
    result_of(proof)->is_peak = true;
    return STATUS_OK;
}

// A call's own graph would differ from the outline if these positions were past its end.
static Status of_slice_across(const Proof *proof, int cell, Fact *fact) {
    const Node *node = proof->step.node;
    const Cut cut = slice_cut(proof->graph, node);
    int trail = 0;
    if (count_crossed(proof, 0, &trail) != 1 ||
        !trail_is_whole(proof->outline, node->inputs[0],
                        proof->trails[node->inputs[0]].lengths[trail]))
        return refuse(proof, "which is folded together with another dimension");
    const bool is_first =
        cut.start == 0 && graph_type(proof->graph, node->outputs[0])->shape.dims[cut.axis] == 1;
    *fact = input_fact(proof, 0, cell, is_first ? FIRST_POSITION : OWN_POSITIONS);
    return STATUS_OK;
}

static Status of_selection_across(const Proof *proof, int cell, Fact *fact) {
    if (!is_padded(cell) && !fact_is_zero(input_fact(proof, 1, cell, ALL_POSITIONS)))
        return refuse(proof, "and takes other positions than the first");
    *fact = input_fact(proof, 0, cell, is_padded(cell) ? ALL_POSITIONS : FIRST_POSITION);
    return STATUS_OK;
}

// Running sums see only what comes before.
static Status of_cumsum_across(const Proof *proof, int cell, Fact *fact) {
    const ValueId x = proof->step.node->inputs[0];
    int trail = 0;
    if (parameter_named(&proof->step.call, "reverse") != 0 ||
        count_crossed(proof, 0, &trail) != 1 ||
        !trail_is_whole(proof->outline, x, proof->trails[x].lengths[trail]))
        return refuse(proof, "and would add up the padding");
    *fact = fact_unknown(result_datatype(proof));
    (void)cell;
    return STATUS_OK;
}

// Attention asks this of its largest score, to find queries that see no key.
static bool asks_if_peak_is_hidden(const Proof *proof, const Fact *inputs) {
    const Node *node = proof->step.node;
    return node_is(node, "eq") && proof->values[node->inputs[0]].is_peak &&
           isfinite(inputs[0].range.low) && inputs[1].range.high == -(double)INFINITY;
}

static Fact elementwise_fact(const Proof *proof, int cell, size_t limited, double limit) {
    Fact inputs[MAX_INPUTS] = {0};
    for (size_t i = 0; i < min_size(proof->step.node->input_count, MAX_INPUTS); i++)
        inputs[i] = input_fact(proof, i, cell, ALL_POSITIONS);
    if (limit > 0) inputs[limited] = fact_between(-limit, limit);
    if (asks_if_peak_is_hidden(proof, inputs)) return fact_between(0, 0);
    return fact_after(&proof->step.call, inputs, result_datatype(proof));
}

static Status of_elementwise(const Proof *proof, int cell, Fact *fact) {
    *fact = elementwise_fact(proof, cell, 0, 0);
    return STATUS_OK;
}

static bool is_among(const Node *node, const char *const *ops) {
    while (*ops && !node_is(node, *ops)) ops++;
    return *ops != NULL;
}

#define OPS(...) ((const char *const[]){__VA_ARGS__, NULL})

// NULL for a node that works across the length in some other way.
static CellRule *rule_for_node(const Proof *proof) {
    const struct {
        const char *const *ops;
        CellRule *along;
        CellRule *across;
    } table[] = {
        {OPS("arange"), of_range},
        {OPS("cast", "position", "wrapping_cast"), of_elementwise},
        {OPS("concat", "detach", "embedding", "expand", "permute"), of_moved},
        {OPS("slice"), of_moved, of_slice_across},
        {OPS("gather", "index_select"), of_moved, of_selection_across},
        {OPS("amax"), of_moved, of_peak_across},
        {OPS("sum"), of_sum, of_sum_across},
        {OPS("mean"), of_sum},
        {OPS("cumsum"), of_sum, of_cumsum_across},
        {OPS("linear", "matmul"), of_product, of_product_across},
        {OPS("log_softmax", "softmax"), of_anything, of_softmax_across},
    };
    const Node *node = proof->step.node;
    if (node_is_view(proof->graph, node)) return of_moved;
    bool is_across = false;
    int trail = 0;
    for (size_t i = 0; i < node->input_count; i++) is_across |= count_crossed(proof, i, &trail) > 0;
    for (size_t i = 0; i < COUNT_OF(table); i++)
        if (is_among(node, table[i].ops)) return is_across ? table[i].across : table[i].along;
    if (is_across) return NULL;
    const bool is_elementwise = node->op->row && node->op->row->is_elementwise &&
                                !node->op->row->is_loss && !node->op->is_backward;
    return is_elementwise ? of_elementwise : of_anything;
}

static bool hides_padding(const Fact *cells, int count) {
    for (int cell = PADDING; cell < count; cell *= REGION_COUNT)
        if (is_far_below(cells[cell], cells[0])) return true;
    return false;
}

// A mask such as -10000 hides only scores that are much smaller than itself, which takes a guard.
static Status limit_masked_scores(const Proof *proof, size_t mask, size_t scores) {
    const Node *node = proof->step.node;
    Fact *cells = result_of(proof)->cells;
    const int count = cell_count(proof, node->outputs[0]);
    double limit = 0;
    for (int cell = 0; cell < count; cell++)
        limit = fmax(limit, -input_fact(proof, mask, cell, ALL_POSITIONS).range.high / 4);
    if (limit < HIDDEN_GAP || isinf(limit) || hides_padding(cells, count) ||
        !datatype_is_float(result_datatype(proof)))
        return STATUS_OK;
    Fact limited[MAX_CELLS];
    for (int cell = 0; cell < count; cell++)
        limited[cell] = elementwise_fact(proof, cell, scores, limit);
    if (!hides_padding(limited, count)) return STATUS_OK;
    memcpy(cells, limited, (size_t)count * sizeof *cells);
    return add_guard(proof, node->inputs[scores], limit);
}

static void shorten(const Proof *proof, double longest) {
    if (longest >= 1 && longest < (double)proof->padding->longest)
        proof->padding->longest = (size_t)longest;
}

static void note_table_of_positions(const Proof *proof) {
    const Node *node = proof->step.node;
    Selection selection;
    if (node_selection(proof->graph, node, &selection) && cell_count(proof, selection.index) > 1)
        shorten(proof,
                (double)selection.choices - fact_at(proof, selection.index, PADDING).past_end.low);
    if (!node_is(node, "slice")) return;
    const Cut cut = slice_cut(proof->graph, node);
    const Monomial table = outline_dimension(proof->outline, node->inputs[0], cut.axis);
    if (monomial_is_fixed(table) &&
        !monomial_is_fixed(outline_dimension(proof->outline, node->outputs[0], cut.axis)))
        shorten(proof, (double)divide_up(table.factor - cut.start, cut.step));
}

static bool is_settled(const Proof *proof, ValueId id) {
    for (int cell = 0; cell < cell_count(proof, id); cell++) {
        const Fact fact = fact_at(proof, id, cell);
        if (!is_padded(cell) && (!fact_is_point(fact) || fact.doubt != CERTAIN)) return false;
    }
    return true;
}

static Status guard_if_doubtful(const Proof *proof, ValueId id) {
    const Knowledge *known = &proof->values[id];
    if (known->is_unchecked) return add_guard(proof, id, (double)FLT_MAX / 2);
    return known->may_be_nan ? add_guard(proof, id, (double)INFINITY) : STATUS_OK;
}

// Ops on floats pass NaN on, so one guard at the end serves for all. Others need theirs at once.
static Status pass_on_doubts(const Proof *proof) {
    const Node *node = proof->step.node;
    if (node->output_count == 1 && is_settled(proof, node->outputs[0])) return STATUS_OK;
    bool passes_nan = true;
    for (size_t i = 0; i < node->output_count; i++)
        passes_nan &= datatype_is_float(datatype_at(proof, node->outputs[i]));
    for (size_t i = 0; i < node->input_count; i++) {
        const ValueId id = node->inputs[i];
        if (id == NO_VALUE) continue;
        const bool is_tested =
            node->op->inputs.count > 0 && port_at(&node->op->inputs, i)->port.kind == PORT_FLAGS;
        if (!passes_nan || is_tested || proof->values[id].is_unchecked)
            TRY(guard_if_doubtful(proof, id));
        for (size_t k = 0; passes_nan && k < node->output_count; k++)
            proof->values[node->outputs[k]].may_be_nan |= proof->values[id].may_be_nan;
    }
    return STATUS_OK;
}

static Status follow_node(Proof *proof, const Node *node) {
    const ValueId output = node->outputs[0];
    if (!graph_has(proof->graph, output)) return STATUS_OK;
    step_open(&proof->step, proof->outline, proof->trails, node);
    CellRule *rule = rule_for_node(proof);
    if (!rule) return refuse(proof, "so padding would change its result");
    Fact *cells = pool_allocate(&proof->pool, (size_t)cell_count(proof, output) * sizeof *cells);
    if (!cells) return fail_out_of_host_memory();
    for (int cell = 0; cell < cell_count(proof, output); cell++)
        TRY(rule(proof, cell, &cells[cell]));
    result_of(proof)->cells = cells;
    result_of(proof)->may_be_nan |= proof->is_exposed[output];
    if (node_is(node, "add") || node_is(node, "where")) {
        const size_t first = node_is(node, "where");
        TRY(limit_masked_scores(proof, first, first + 1));
        TRY(limit_masked_scores(proof, first + 1, first));
    }
    note_table_of_positions(proof);
    return pass_on_doubts(proof);
}

static Status describe_input(Proof *proof, const JoinedInput *joined, Opening opening) {
    const ValueId id = proof->graph->inputs[joined->input];
    const Fact unknown = fact_unknown(datatype_at(proof, id));
    const double most = opening == OPENING_ONE ? 1 : fmin(LARGEST_OPENING, unknown.range.high);
    const Fact cells[] = {[FIRST] = opening == OPENING_ANY ? unknown : fact_between(1, most),
                          [REST] = unknown,
                          [PADDING] = fact_between(0, 0)};
    proof->values[id].cells = pool_copy(&proof->pool, cells, sizeof cells);
    return proof->values[id].cells ? STATUS_OK : fail_out_of_host_memory();
}

static Status prove(Proof *proof, const Opening *openings) {
    const Subject *subject = &proof->outline->subject;
    const Graph *graph = proof->graph;
    for (size_t i = 0; i < subject->joined_count; i++)
        if (subject->joined[i].length_axis > 0)
            TRY(describe_input(proof, &subject->joined[i], openings[i]));
    for (const Node *node = graph->nodes; node < graph->nodes + graph->node_count; node++)
        TRY(status_at(follow_node(proof, node), node->origin));
    for (size_t i = 0; i < subject->outputs.count; i++)
        TRY(guard_if_doubtful(proof, subject->outputs.items[i]));
    return STATUS_OK;
}

// The proof is of the graph as a padded batch runs it.
static Status expose_nans(const Outline *outline, Graph *exposed, bool *is_exposed) {
    Graph copy = {0};
    Status status = graph_prune(&copy, &outline->graph, outline->subject.outputs);
    if (status == STATUS_OK) status = graph_expose_nans(&copy, is_exposed);
    if (status == STATUS_OK) status = graph_prune(exposed, &copy, outline->subject.outputs);
    graph_free(&copy);
    return status;
}

Status outline_prove_padding(const Outline *outline, const Trails *trails, const Opening *openings,
                             Padding *padding) {
    const size_t count = outline->graph.value_count + 1;
    *padding = (Padding){.longest = MAX_PADDED_LENGTH};
    Graph graph = {0};
    Proof proof = {outline,
                   &graph,
                   trails,
                   padding,
                   calloc(count, sizeof(Knowledge)),
                   calloc(count, sizeof(bool))};
    Status status = proof.values && proof.is_exposed
                        ? expose_nans(outline, &graph, proof.is_exposed)
                        : fail_out_of_host_memory();
    if (status == STATUS_OK) status = prove(&proof, openings);
    graph_free(&graph);
    pool_free(&proof.pool);
    free(proof.values);
    free(proof.is_exposed);
    return status;
}
