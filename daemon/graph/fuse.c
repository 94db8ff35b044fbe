// Nodes are taken in order. A term that needs a place joins the last group that it depends on, or
// else the last that reads what it reads, or a recent one of its size, or else starts one. Work
// only ever moves to a group that runs after all it needs, so there are no cycles.
#include "daemon/graph/fuse.h"

#include "daemon/graph/group.h"
#include "daemon/graph/host_costs.h"
#include "daemon/graph/primitives.h"
#include "protocol/array.h"

enum { MOST_DEPTH = 32, RECENT_GROUPS = 8 };

// One thing that runs.
typedef struct {
    const Node *node;
    Group *group;
} Unit;

// By term. A position counts from 1, and 0 is none.
typedef struct {
    uint32_t maker;       // the unit, for a value that no group computes
    uint32_t last_reader; // among the groups
    uint32_t visit;       // the last survey that saw it
    uint8_t depth;        // from what has a place
    bool has_alias;
} Trace;

typedef struct {
    Placing placing;
    Trace *traces;
    Unit *units;
    size_t unit_count;
    uint32_t surveys;
    Graph *graph;
    bool is_host;
} Pass;

// The positions of the groups that a term could join.
typedef struct {
    size_t domain;
    size_t last_needed;
    size_t last_sibling;
} Survey;

static const Term *term_of(const Pass *pass, TermId id) {
    return &pass->placing.terms.items[id];
}

static bool lacks_place(const Pass *pass, TermId id) {
    return !term_is_given(term_of(pass, id)) && !pass->placing.places[id].group;
}

// NOLINTBEGIN(misc-no-recursion): a term with no place is at most MOST_DEPTH from those with one
static void survey(const Pass *pass, TermId id, Survey *found) {
    Trace *trace = &pass->traces[id];
    const Term *term = term_of(pass, id);
    if (trace->visit == pass->surveys) return;
    trace->visit = pass->surveys;
    if (lacks_place(pass, id) || term_is_light(&pass->placing, id, found->domain)) {
        for (int k = 0; k < term->argument_count; k++) survey(pass, term->arguments[k].term, found);
        return;
    }
    const Group *home = pass->placing.places[id].group;
    found->last_needed = max_size(found->last_needed, home ? home->position : trace->maker);
    if (term->count == found->domain)
        found->last_sibling = max_size(found->last_sibling, trace->last_reader);
}

static Status try_group(Pass *pass, Group *group, TermId id, bool may_repeat, bool *joined) {
    const size_t first = group->input_count;
    TRY(group_try(&pass->placing, group, id, may_repeat, joined));
    for (size_t i = first; i < group->input_count; i++) {
        uint32_t *reader = &pass->traces[group->inputs[i].term].last_reader;
        *reader = (uint32_t)max_size(*reader, group->position);
    }
    return STATUS_OK;
}

static Status try_unit(Pass *pass, size_t position, TermId id, bool *joined) {
    Group *group = position > 0 ? pass->units[position - 1].group : NULL;
    return group ? try_group(pass, group, id, true, joined) : STATUS_OK;
}

static Status try_new_group(Pass *pass, TermId id, size_t domain, bool *joined) {
    Group *group = malloc(sizeof *group);
    if (!group) return fail_out_of_host_memory();
    *group = (Group){pass->unit_count + 1, domain, domain};
    Status status = ARRAY_APPEND(pass->units, pass->unit_count, (Unit){.group = group});
    if (status != STATUS_OK) {
        group_free(group);
        return status;
    }
    TRY(try_group(pass, group, id, true, joined));
    if (!*joined) TRY(try_group(pass, group, id, false, joined));
    if (!*joined) group_free(pass->units[--pass->unit_count].group);
    return STATUS_OK;
}

// Among the groups since the last node that does not fuse. A reduction may pass such nodes, since
// its result takes little memory meanwhile.
static size_t recent_of_size(const Pass *pass, size_t count, bool reduces) {
    for (size_t back = 0; back < min_size(pass->unit_count, RECENT_GROUPS); back++) {
        const Group *group = pass->units[pass->unit_count - 1 - back].group;
        if (group ? group->count == count : !reduces) return group ? group->position : 0;
    }
    return 0;
}

static Status try_placing(Pass *pass, TermId id, bool *joined) {
    Survey found = {term_domain(&pass->placing.terms, term_of(pass, id))};
    pass->surveys++;
    survey(pass, id, &found);
    TRY(try_unit(pass, found.last_needed, id, joined));
    if (found.last_sibling == 0)
        found.last_sibling = recent_of_size(pass, found.domain,
                                            operation_reduces(term_of(pass, id)->operation.kind));
    if (!*joined && found.last_sibling > found.last_needed)
        TRY(try_unit(pass, found.last_sibling, id, joined));
    return *joined ? STATUS_OK : try_new_group(pass, id, found.domain, joined);
}

static Status place(Pass *pass, TermId id);

// Only a value can be stored.
static Status place_arguments(Pass *pass, TermId id) {
    for (int k = 0; k < term_of(pass, id)->argument_count; k++) {
        const TermId argument = term_of(pass, id)->arguments[k].term;
        if (!lacks_place(pass, argument)) continue;
        TRY(term_is_value(&pass->placing.terms, argument) ? place(pass, argument)
                                                          : place_arguments(pass, argument));
    }
    return STATUS_OK;
}

// What is too much for one group is cut at the term's arguments.
static Status place(Pass *pass, TermId id) {
    bool joined = false;
    TRY(try_placing(pass, id, &joined));
    if (!joined) {
        TRY(place_arguments(pass, id));
        TRY(try_placing(pass, id, &joined));
    }
    if (!joined) return fail(STATUS_INTERNAL, "a step fits no kernel");
    pass->placing.places[id].is_final = true;
    return term_of(pass, id)->is_stored ? term_store(&pass->placing, id) : STATUS_OK;
}
// NOLINTEND(misc-no-recursion)

static size_t result_count(const Graph *graph, const Node *node) {
    size_t count = 0;
    for (size_t i = 0; i < node->output_count; i++) count += graph_has(graph, node->outputs[i]);
    return count;
}

static void measure(const Pass *pass, TermId id) {
    const Term *term = term_of(pass, id);
    Placement *places = pass->placing.places;
    size_t depth = 0;
    size_t height = 0;
    for (int k = 0; k < term->argument_count; k++) {
        const TermId argument = term->arguments[k].term;
        if (lacks_place(pass, argument)) depth = max_size(depth, pass->traces[argument].depth);
        if (!places[argument].is_final) height = max_size(height, places[argument].height);
    }
    pass->traces[id].depth = (uint8_t)(depth + 1);
    places[id].height = (uint8_t)min_size(height + 1, UINT8_MAX);
}

// A node with several results has them computed together.
static Status take_fusing(Pass *pass, const Node *node) {
    const Graph *source = pass->placing.terms.graph;
    for (const ValueId *id = node->outputs; id < node->outputs + node->output_count; id++) {
        if (!graph_has(source, *id) || !term_of(pass, *id)->is_read) continue;
        const Term *term = term_of(pass, *id);
        measure(pass, *id);
        if (term->is_stored || term->is_ranked || operation_reduces(term->operation.kind) ||
            pass->traces[*id].depth == MOST_DEPTH || result_count(source, node) > 1)
            TRY(place(pass, *id));
    }
    return STATUS_OK;
}

static Status take_whole(Pass *pass, const Node *node) {
    TRY(ARRAY_APPEND(pass->units, pass->unit_count, (Unit){.node = node}));
    for (size_t i = 0; i < node->output_count; i++)
        if (node->outputs[i] != NO_VALUE)
            pass->traces[node->outputs[i]].maker = (uint32_t)pass->unit_count;
    return STATUS_OK;
}

static Status emit_aliases(const Pass *pass, const ValueId *values, size_t count) {
    const ValueId *roots = pass->placing.terms.roots;
    for (const ValueId *id = values; id < values + count; id++) {
        if (*id == NO_VALUE || roots[*id] == *id || pass->traces[*id].has_alias) continue;
        pass->traces[*id].has_alias = true;
        TRY(emit_alias(pass->graph, NULL, roots[*id], *id));
    }
    return STATUS_OK;
}

static Status emit_whole(const Pass *pass, const Node *node) {
    TRY(emit_aliases(pass, node->inputs, node->input_count));
    return graph_add_node(pass->graph, node);
}

// The node whose own kernel would do all that the group does, or NULL.
static const Node *lone_node(const Pass *pass, const Group *group) {
    const Node *node = term_of(pass, group->output_terms[0])->node;
    bool has_formula = false;
    for (size_t i = 0; i < group->output_count; i++)
        if (term_of(pass, group->output_terms[i])->node != node) return NULL;
    for (const Known *each = group->known; each < group->known + group->known_count; each++) {
        const Term *term = term_of(pass, each->use.term);
        if (each->is_loaded || term_is_given(term)) continue;
        if (term->node != node) return NULL;
        has_formula |= term->operation.kind == OPERATION_FORMULA;
    }
    for (size_t i = 0; i < node->output_count; i++) {
        const Group *home =
            node->outputs[i] == NO_VALUE ? NULL : pass->placing.places[node->outputs[i]].group;
        if (home && home != group) return NULL;
    }
    // The CPU's own loops for the rest take one element at a time.
    return has_formula || !pass->is_host ? node : NULL;
}

static Status emit_unit(const Pass *pass, const Unit *unit) {
    if (!unit->group) return emit_whole(pass, unit->node);
    if (unit->group->output_count == 0) return STATUS_OK;
    const Node *node = lone_node(pass, unit->group);
    return node ? emit_whole(pass, node)
                : group_emit(pass->graph, &pass->placing.terms, unit->group);
}

static Status run(Pass *pass, const Graph *source, Kept kept) {
    Terms *terms = &pass->placing.terms;
    TRY(terms_create(terms, source, kept));
    if (pass->is_host) terms_weigh_for_host(terms);
    pass->placing.places = calloc(terms->count + 1, sizeof(Placement));
    pass->traces = calloc(terms->count + 1, sizeof(Trace));
    if (!pass->placing.places || !pass->traces) return fail_out_of_host_memory();
    for (size_t i = 0; i < source->node_count; i++) {
        const Node *node = &source->nodes[i];
        if (node_is_view(source, node)) continue;
        TRY(terms->fuses[i] ? take_fusing(pass, node) : take_whole(pass, node));
    }
    for (size_t i = 0; i < pass->unit_count; i++) TRY(emit_unit(pass, &pass->units[i]));
    return emit_aliases(pass, kept.items, kept.count);
}

Status graph_fuse(Graph *graph, const Graph *source, Kept kept, bool is_host) {
    TRY(graph_copy_values(graph, source));
    Pass pass = {.graph = graph, .is_host = is_host};
    const Status status = run(&pass, source, kept);
    for (size_t i = 0; i < pass.unit_count; i++)
        if (pass.units[i].group) group_free(pass.units[i].group);
    free(pass.units);
    free(pass.traces);
    free(pass.placing.places);
    terms_free(&pass.placing.terms);
    return status;
}
