#include "daemon/graph/trails.h"

#include "daemon/graph/row_rules.h"

static const Monomial one = {1};
static const Monomial rows_extent = {1, .rows = 1};
static const Monomial length_extent = {1, .length = 1};

static Monomial times(Monomial a, Monomial b) {
    return (Monomial){a.factor * b.factor, a.rows + b.rows, a.length + b.length};
}

// False unless it goes into it at every size.
static bool divide(Monomial a, Monomial b, Monomial *quotient) {
    if (b.factor == 0 || a.factor % b.factor != 0 || a.rows < b.rows || a.length < b.length)
        return false;
    *quotient = (Monomial){a.factor / b.factor, a.rows - b.rows, a.length - b.length};
    return true;
}

static bool trail_equal(Trail a, Trail b) {
    return a.axis == b.axis && monomial_equal(a.inner, b.inner);
}

bool trail_is_whole(const Outline *outline, ValueId id, Trail trail) {
    return monomial_equal(outline_dimension(outline, id, trail.axis), length_extent);
}

static int rank_of(const Step *step, ValueId id) {
    return graph_type(&step->outline->graph, id)->shape.rank;
}

static Monomial extent_after(const Step *step, ValueId id, int axis) {
    Monomial product = one;
    for (int i = axis + 1; i < rank_of(step, id); i++)
        product = times(product, outline_dimension(step->outline, id, i));
    return product;
}

static ValueId output_of(const Step *step) {
    return step->node->outputs[0];
}

void step_open(Step *step, const Outline *outline, const Trails *trails, const Node *node) {
    step->outline = outline;
    step->trails = trails;
    step->node = node;
    step->rule = node->op->row ? axis_rule_for(node->op) : NULL;
    if (node->op->row) row_describe(&step->call, &outline->graph, node, NULL);
}

static bool is_view(const Step *step) {
    return node_is_view(&step->outline->graph, step->node);
}

// The trail keeps its stride, and has to lie within one of the new axes.
static bool regroup(const Step *step, Trail from, Monomial size, Trail *to) {
    const ValueId output = output_of(step);
    const Monomial stride = times(from.inner, extent_after(step, step->node->inputs[0], from.axis));
    Monomial outer;
    for (to->axis = 0; stride.factor > 0 && to->axis < rank_of(step, output); to->axis++)
        if (divide(stride, extent_after(step, output, to->axis), &to->inner) &&
            divide(outline_dimension(step->outline, output, to->axis), times(to->inner, size),
                   &outer))
            return true;
    return false;
}

static int place(const Step *step, size_t input, int axis) {
    const Node *node = step->node;
    const InputAxis from = {&step->call, input, axis, rank_of(step, node->inputs[input]),
                            rank_of(step, output_of(step))};
    if (node_is(node, "expand")) return axis + from.output_rank - from.rank;
    const int placed = step->rule->place(&from);
    if (placed >= 0 && placed < from.output_rank) return placed;
    const bool takes_all = node_is(node, "slice") &&
                           slice_cut(&step->outline->graph, node).start == 0 &&
                           monomial_equal(outline_dimension(step->outline, node->inputs[0], axis),
                                          outline_dimension(step->outline, output_of(step), axis));
    return takes_all ? axis : NO_AXIS;
}

// False if the node works across the trail.
static bool move(const Step *step, size_t input, Trail from, Monomial size, Trail *to) {
    if (is_view(step)) return regroup(step, from, size, to);
    *to = (Trail){place(step, input, from.axis), from.inner};
    return to->axis != NO_AXIS;
}

// These work across a dimension, and keep it.
static bool is_scan(const Node *node) {
    return node_is(node, "softmax") || node_is(node, "log_softmax") || node_is(node, "cumsum");
}

static int find_length(const Trails *trails, Trail trail) {
    for (int i = 0; i < trails->length_count; i++)
        if (trail_equal(trails->lengths[i], trail)) return i;
    return NO_TRAIL;
}

Passage step_passage(const Step *step, size_t input, int trail) {
    const Trail from = step->trails[step->node->inputs[input]].lengths[trail];
    const Trails *after = &step->trails[output_of(step)];
    Trail to;
    if (move(step, input, from, length_extent, &to)) return (Passage){find_length(after, to)};
    return (Passage){is_scan(step->node) ? find_length(after, from) : NO_TRAIL, true};
}

static const char *input_name(const Step *step, size_t input) {
    return step->outline->graph.values[step->node->inputs[input]].name;
}

static Status add_length(Trails *trails, Trail trail) {
    if (find_length(trails, trail) != NO_TRAIL) return STATUS_OK;
    if (trails->length_count == MAX_LENGTHS)
        return fail(STATUS_BAD_PROGRAM, "its result has the length more than twice");
    trails->lengths[trails->length_count++] = trail;
    return STATUS_OK;
}

static Status add_rows(Trails *trails, Trail trail) {
    if (trails->has_rows && !trail_equal(trails->rows, trail))
        return fail(STATUS_BAD_PROGRAM, "it pairs a row with other rows");
    trails->has_rows = true;
    trails->rows = trail;
    return STATUS_OK;
}

static Status follow_input(const Step *step, size_t input, Trails *result) {
    const Trails *from = &step->trails[step->node->inputs[input]];
    Trail to;
    if (from->has_rows) {
        if (!move(step, input, from->rows, rows_extent, &to))
            return fail(STATUS_BAD_PROGRAM,
                        "it works across the rows of \"%s\", which are its dimension %d",
                        input_name(step, input), from->rows.axis);
        TRY(add_rows(result, to));
    }
    for (const Trail *each = from->lengths; each < from->lengths + from->length_count; each++) {
        if (move(step, input, *each, length_extent, &to))
            TRY(add_length(result, to));
        else if (is_scan(step->node))
            TRY(add_length(result, *each));
    }
    return STATUS_OK;
}

// An axis along which all positions are alike can be read as trails in any order.
static Status add_repeats(Trails *trails, int axis, Monomial extent) {
    while (extent.length-- > 0)
        TRY(add_length(trails, (Trail){axis, {extent.factor, .length = extent.length}}));
    return STATUS_OK;
}

// Repeats start trails. So does what counts from a fixed start, for the length.
static Status start_trails(const Step *step, Trails *result) {
    const Node *node = step->node;
    const ValueId output = output_of(step);
    for (int axis = 0; axis < rank_of(step, output); axis++) {
        const Monomial extent = outline_dimension(step->outline, output, axis);
        const ValueId x = node->input_count > 0 ? node->inputs[0] : NO_VALUE;
        const int own = axis + rank_of(step, x) - rank_of(step, output);
        if (own >= 0 && !monomial_is_fixed(outline_dimension(step->outline, x, own))) continue;
        if (node_is(node, "expand")) {
            const Monomial inner = {extent.factor, .length = extent.length};
            if (extent.rows > 0) TRY(add_rows(result, (Trail){axis, inner}));
            TRY(add_repeats(result, axis, extent));
        } else if (monomial_equal(extent, length_extent)) {
            TRY(add_length(result, (Trail){axis, one}));
        }
    }
    return STATUS_OK;
}

static Status check_has_trail_for_each_factor(const Step *step, ValueId id, const Trails *trails) {
    for (int axis = 0; axis < rank_of(step, id); axis++) {
        Monomial extent = outline_dimension(step->outline, id, axis);
        extent.rows -= trails->has_rows && trails->rows.axis == axis;
        for (int i = 0; i < trails->length_count; i++)
            extent.length -= trails->lengths[i].axis == axis;
        if (extent.rows != 0)
            return fail(STATUS_BAD_PROGRAM, "a row's result would depend on its place");
        if (extent.length != 0) return fail(STATUS_BAD_PROGRAM, "it works across the length");
    }
    return STATUS_OK;
}

// Whatever else runs along a trail has to be the same at each position.
static Status check_runs_along(const Step *step, size_t input) {
    const ValueId id = step->node->inputs[input];
    const bool broadcasts = node_is(step->node, "expand") ||
                            (input < MAX_INPUTS && (step->rule->broadcasting >> input & 1));
    for (int axis = 0; axis < rank_of(step, id); axis++) {
        const int placed = place(step, input, axis);
        if (placed == NO_AXIS) continue;
        const Monomial own = outline_dimension(step->outline, id, axis);
        const Monomial result = outline_dimension(step->outline, output_of(step), placed);
        if (monomial_equal(own, result) || (monomial_is_fixed(own) && monomial_is_fixed(result)) ||
            (broadcasts && monomial_equal(own, one)))
            continue;
        return fail(STATUS_BAD_PROGRAM, "dimension %d of \"%s\" does not follow the %s", axis,
                    input_name(step, input), result.rows > 0 ? "rows" : "length");
    }
    return STATUS_OK;
}

static bool has_trails(const Step *step, size_t input) {
    const ValueId id = step->node->inputs[input];
    return id != NO_VALUE && (step->trails[id].has_rows || step->trails[id].length_count > 0);
}

static Status follow_inputs(const Step *step, Trails *result) {
    const Node *node = step->node;
    size_t first = 0;
    while (first < node->input_count && !has_trails(step, first)) first++;
    if (first == node->input_count) return STATUS_OK;
    if (is_view(step)) return follow_input(step, 0, result);
    if (!step->rule)
        return fail(STATUS_BAD_PROGRAM, "%s is not known to keep the rows of \"%s\" apart",
                    node->op->name, input_name(step, first));
    for (size_t i = first; i < node->input_count; i++)
        if (has_trails(step, i)) TRY(follow_input(step, i, result));
    for (size_t i = 0; i < node->input_count; i++)
        if (graph_has(&step->outline->graph, node->inputs[i])) TRY(check_runs_along(step, i));
    return STATUS_OK;
}

static Status follow_node(const Step *step, Trails *trails) {
    const Node *node = step->node;
    Trails result = {0};
    TRY(follow_inputs(step, &result));
    if (node_is(node, "expand") || node_is(node, "arange") || node_is(node, "slice"))
        TRY(start_trails(step, &result));
    for (const ValueId *id = node->outputs; id < node->outputs + node->output_count; id++) {
        if (!graph_has(&step->outline->graph, *id)) continue;
        TRY(check_has_trail_for_each_factor(step, *id, &result));
        trails[*id] = result;
    }
    return STATUS_OK;
}

static Status check_output(const Outline *outline, ValueId id, const Trails *trails) {
    const char *name = outline->graph.values[id].name;
    if (!trails->has_rows || trails->rows.axis != 0 ||
        !monomial_equal(outline_dimension(outline, id, 0), times(trails->rows.inner, rows_extent)))
        return fail(STATUS_BAD_PROGRAM, "output \"%s\" does not have the rows as its dimension 0",
                    name);
    for (int i = 0; i < trails->length_count; i++)
        if (!trail_is_whole(outline, id, trails->lengths[i]))
            return fail(STATUS_BAD_PROGRAM,
                        "output \"%s\" folds the length together with another dimension", name);
    return STATUS_OK;
}

Status outline_follow(const Outline *outline, Trails *trails) {
    const Subject *subject = &outline->subject;
    const Graph *graph = &outline->graph;
    for (const JoinedInput *each = subject->joined; each < subject->joined + subject->joined_count;
         each++)
        trails[graph->inputs[each->input]] =
            (Trails){true, each->length_axis > 0, {0, one}, {{each->length_axis, one}}};
    for (const Node *node = graph->nodes; node < graph->nodes + graph->node_count; node++) {
        Step step;
        step_open(&step, outline, trails, node);
        TRY(status_at(follow_node(&step, trails), node->origin));
    }
    for (size_t i = 0; i < subject->outputs.count; i++)
        TRY(check_output(outline, subject->outputs.items[i], &trails[subject->outputs.items[i]]));
    return STATUS_OK;
}
