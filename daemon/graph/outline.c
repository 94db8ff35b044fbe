#include "daemon/graph/outline.h"

#include "daemon/graph/fingerprints.h"
#include "protocol/array.h"

Status subject_specialize(const Subject *subject, Sizes sizes, Graph *graph) {
    *graph = (Graph){0};
    InputSpec *inputs = array_copy(subject->inputs, subject->input_count, sizeof *inputs);
    if (!inputs) return fail_out_of_host_memory();
    Status status = STATUS_OK;
    for (size_t i = 0; i < subject->joined_count; i++) {
        const JoinedInput *joined = &subject->joined[i];
        const Shape *given = &subject->inputs[joined->input].type.shape;
        Shape *shape = &inputs[joined->input].type.shape;
        *shape = shape_vector(sizes.rows);
        for (int d = 1; status == STATUS_OK && d < given->rank; d++)
            status = shape_append(
                shape, (int64_t)(d == joined->length_axis ? sizes.length : given->dims[d]));
    }
    if (status == STATUS_OK)
        status =
            graph_specialize(graph, subject->source,
                             &(Specialization){inputs, subject->input_count, subject->outputs.items,
                                               subject->outputs.count});
    free(inputs);
    return status;
}

// What is compared. Its values keep their ids.
static Status reduce(const Graph *graph, Kept outputs, Graph *reduced, uint64_t **labels) {
    TRY(graph_prune(reduced, graph, outputs));
    *labels = calloc(reduced->value_count + 1, sizeof **labels);
    return *labels ? graph_label(reduced, *labels) : fail_out_of_host_memory();
}

static Status take_sample(const Subject *subject, Sizes sizes, Graph *sample, uint64_t **labels) {
    Graph graph;
    Status status = subject_specialize(subject, sizes, &graph);
    if (status != STATUS_OK) status_prefix_message("with %zu rows, ", sizes.rows);
    if (status == STATUS_OK) status = reduce(&graph, subject->outputs, sample, labels);
    graph_free(&graph);
    return status;
}

static int divide_out(size_t *first, size_t first_prime, size_t *second, size_t second_prime) {
    int power = 0;
    for (; *first > 0 && *first % first_prime == 0 && *second % second_prime == 0; power++) {
        *first /= first_prime;
        *second /= second_prime;
    }
    return power;
}

typedef struct {
    Outline *outline;
    Sizes sizes; // of the second sample
    Graph graph;
    uint64_t *labels;
} Comparison;

// The fixed part of a dimension may have the primes among its factors, so the powers are read from
// the two samples' ratio.
static bool read_powers(const Comparison *with, size_t first, size_t second, Powers *powers) {
    const Sizes sample = with->outline->sample;
    const size_t shared = max_size(common_divisor(first, second), 1);
    first /= shared;
    second /= shared;
    powers->rows = (uint8_t)divide_out(&first, sample.rows, &second, with->sizes.rows);
    powers->length = (uint8_t)divide_out(&first, sample.length, &second, with->sizes.length);
    return first == second;
}

static bool are_alike(const Comparison *with, ValueId first, ValueId second) {
    Outline *outline = with->outline;
    const bool has_first = graph_has(&outline->graph, first);
    if (!has_first || !graph_has(&with->graph, second))
        return has_first == graph_has(&with->graph, second);
    const Shape *a = &graph_type(&outline->graph, first)->shape;
    const Shape *b = &graph_type(&with->graph, second)->shape;
    bool is_alike = a->rank == b->rank && outline->labels[first] == with->labels[second];
    for (int i = 0; is_alike && i < a->rank; i++)
        is_alike = read_powers(with, a->dims[i], b->dims[i], &outline->powers[first][i]);
    return is_alike;
}

static bool nodes_are_alike(const Comparison *with, const Node *a, const Node *b) {
    bool is_alike = a->input_count == b->input_count && a->output_count == b->output_count;
    for (size_t i = 0; is_alike && i < a->input_count; i++)
        is_alike = are_alike(with, a->inputs[i], b->inputs[i]);
    for (size_t i = 0; is_alike && i < a->output_count; i++)
        is_alike = are_alike(with, a->outputs[i], b->outputs[i]);
    return is_alike;
}

static bool has_length(const Subject *subject) {
    for (size_t i = 0; i < subject->joined_count; i++)
        if (subject->joined[i].length_axis > 0) return true;
    return false;
}

static Status compare(const Comparison *with) {
    Outline *outline = with->outline;
    const Graph *graph = &outline->graph;
    outline->powers = calloc(graph->value_count + 1, sizeof *outline->powers);
    if (!outline->powers) return fail_out_of_host_memory();
    for (size_t i = 0; i < graph->input_count; i++)
        (void)are_alike(with, graph->inputs[i], with->graph.inputs[i]);
    for (size_t i = 0; i < graph->node_count; i++)
        if (i == with->graph.node_count ||
            !nodes_are_alike(with, &graph->nodes[i], &with->graph.nodes[i]))
            return status_at(fail(STATUS_BAD_PROGRAM, "what it computes depends on the %s",
                                  has_length(&outline->subject) ? "length" : "number of rows"),
                             graph->nodes[i].origin);
    return STATUS_OK;
}

Status outline_create(Outline *outline, const Subject *subject, const Sizes samples[2]) {
    InputSpec *inputs = array_copy(subject->inputs, subject->input_count, sizeof *inputs);
    const Kept kept = subject->outputs;
    *outline = (Outline){{subject->source,
                          inputs,
                          subject->input_count,
                          array_copy(subject->joined, subject->joined_count, sizeof(JoinedInput)),
                          subject->joined_count,
                          {array_copy(kept.items, kept.count, sizeof(ValueId)), kept.count}},
                         samples[0]};
    if (!inputs || !outline->subject.joined || !outline->subject.outputs.items)
        return fail_out_of_host_memory();
    for (size_t i = 0; i < subject->input_count; i++) inputs[i].name = "";
    TRY(take_sample(subject, samples[0], &outline->graph, &outline->labels));
    Comparison with = {outline, samples[1]};
    Status status = take_sample(subject, samples[1], &with.graph, &with.labels);
    if (status == STATUS_OK) status = compare(&with);
    graph_free(&with.graph);
    free(with.labels);
    return status;
}

size_t outline_bytes(const Outline *outline) {
    return graph_bytes(&outline->graph) +
           outline->graph.value_count * (sizeof *outline->powers + sizeof *outline->labels) +
           outline->subject.input_count * (sizeof(InputSpec) + sizeof(JoinedInput));
}

void outline_free(Outline *outline) {
    free((void *)outline->subject.inputs);
    free((void *)outline->subject.joined);
    free((void *)outline->subject.outputs.items);
    graph_free(&outline->graph);
    free(outline->powers);
    free(outline->labels);
    *outline = (Outline){0};
}

Monomial outline_dimension(const Outline *outline, ValueId id, int axis) {
    const Powers powers = outline->powers[id][axis];
    Monomial extent = {graph_type(&outline->graph, id)->shape.dims[axis], powers.rows,
                       powers.length};
    for (int i = 0; i < powers.rows; i++) extent.factor /= outline->sample.rows;
    for (int i = 0; i < powers.length; i++) extent.factor /= outline->sample.length;
    return extent;
}

// A graph's values, at one size.
typedef struct {
    Shape *shapes;
    uint64_t *fingerprints;
} Instance;

static Status instance_open(Instance *instance, const Graph *graph) {
    instance->shapes = calloc(graph->value_count + 1, sizeof *instance->shapes);
    instance->fingerprints = calloc(graph->value_count + 1, sizeof *instance->fingerprints);
    if (!instance->shapes || !instance->fingerprints) return fail_out_of_host_memory();
    for (size_t i = 0; i < graph->value_count; i++)
        instance->shapes[i] = graph->values[i].type.shape;
    return STATUS_OK;
}

static void instance_close(const Instance *instance) {
    free(instance->shapes);
    free(instance->fingerprints);
}

static void resize(const Outline *outline, Sizes sizes, Shape *shapes) {
    for (ValueId id = 0; id < outline->graph.value_count; id++) {
        for (int axis = 0; axis < shapes[id].rank; axis++) {
            Monomial extent = outline_dimension(outline, id, axis);
            while (extent.rows-- > 0) extent.factor *= sizes.rows;
            while (extent.length-- > 0) extent.factor *= sizes.length;
            shapes[id].dims[axis] = extent.factor;
        }
    }
}

typedef struct {
    Graph graph;
    uint64_t *labels;
    Instance actual;
    Instance expected;
} Match;

static bool holds_the_same(const Match *match, ValueId actual, ValueId expected) {
    // NOLINTNEXTLINE(clang-analyzer-security.ArrayBound): both graphs have the outputs
    return match->actual.fingerprints[actual] == match->expected.fingerprints[expected] &&
           shape_equal(&match->actual.shapes[actual], &match->expected.shapes[expected]);
}

// Ids mostly agree. Where they do not, it takes the first such value, which is no mere view.
static bool find_counterpart(const Match *match, ValueId *id) {
    const size_t count = match->graph.value_count;
    if (*id < count && holds_the_same(match, *id, *id)) return true;
    for (ValueId each = 0; each < count; each++) {
        if (!holds_the_same(match, each, *id)) continue;
        *id = each;
        return true;
    }
    return false;
}

static Status match_with(Match *match, const Outline *outline, Sizes sizes, ValueId *values,
                         size_t count) {
    const Kept outputs = outline->subject.outputs;
    TRY(instance_open(&match->actual, &match->graph));
    TRY(instance_open(&match->expected, &outline->graph));
    resize(outline, sizes, match->expected.shapes);
    graph_fingerprint(&match->graph, match->labels, match->actual.shapes,
                      match->actual.fingerprints);
    graph_fingerprint(&outline->graph, outline->labels, match->expected.shapes,
                      match->expected.fingerprints);
    bool matches = true;
    for (size_t i = 0; matches && i < outputs.count; i++)
        matches = holds_the_same(match, outputs.items[i], outputs.items[i]);
    for (size_t i = 0; matches && i < count; i++) matches = find_counterpart(match, &values[i]);
    return matches ? STATUS_OK
                   : fail(STATUS_BAD_PROGRAM, "it computes something else for a batch of %zu",
                          sizes.rows);
}

Status outline_match(const Outline *outline, Sizes sizes, const Graph *graph, ValueId *values,
                     size_t count) {
    Match match = {0};
    Status status = reduce(graph, outline->subject.outputs, &match.graph, &match.labels);
    if (status == STATUS_OK) status = match_with(&match, outline, sizes, values, count);
    instance_close(&match.actual);
    instance_close(&match.expected);
    graph_free(&match.graph);
    free(match.labels);
    return status;
}
