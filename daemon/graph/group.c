#include "daemon/graph/group.h"

#include "protocol/array.h"

enum {
    MAX_COLUMN_SUMS = 4, // on a GPU each takes a register for each of a thread's elements
    MOST_REPEATED_TERMS = 16,
    MOST_LIGHT_HEIGHT = 4,
    STORE_AND_LOAD = 2, // in passes over memory
};

// One attempt to add a term. Its functions do nothing once it has failed.
typedef struct {
    const Placing *placing;
    Group *group;
    bool may_repeat;
    bool fits;
    Status status;
} Attempt;

static const Term *term_of(const Attempt *attempt, TermId id) {
    return &attempt->placing->terms.items[id];
}

static bool check(Attempt *attempt, bool fits) {
    return attempt->fits &= fits;
}

static void note(Attempt *attempt, Status status) {
    if (!check(attempt, status == STATUS_OK) && status != STATUS_OK) attempt->status = status;
}

static bool same_access(AccessPattern a, AccessPattern b) {
    return a.inner == b.inner && a.length == b.length;
}

static AccessPattern all_elements(const Group *group) {
    return (AccessPattern){1, group->count};
}

static bool is_each_row(const Group *group, AccessPattern access) {
    return group->holds_rows &&
           same_access(access, (AccessPattern){group->columns, group->count / group->columns});
}

// How the group goes through an argument of a term that it goes through by `reader`.
static Argument use_of(Argument argument, AccessPattern reader) {
    if (argument.access.length > 1) argument.access.inner *= reader.inner;
    return argument;
}

static void require_whole_rows(Attempt *attempt, AccessPattern access) {
    Group *group = attempt->group;
    if (access.length == 1) return;
    const size_t period = access.inner > 1 ? access.inner : access.length;
    group->longest_row = common_divisor(group->longest_row, period);
    check(attempt, group->columns == 0 || group->longest_row % group->columns == 0);
}

static void require_columns(Attempt *attempt, size_t columns) {
    Group *group = attempt->group;
    if (check(attempt, group->columns == columns ||
                           (group->columns == 0 && group->longest_row % columns == 0)))
        group->columns = columns;
}

static void require_precision(Attempt *attempt, Datatype precision) {
    Group *group = attempt->group;
    if (precision == DATATYPE_NONE) return;
    check(attempt, group->precision == DATATYPE_NONE || group->precision == precision);
    group->precision = precision;
}

static bool have_same_bits(const double *a, const double *b, size_t count) {
    // NOLINTNEXTLINE(*-memory-comparison,cert-*): 0 and -0 differ here
    return a == b || memcmp(a, b, count * sizeof *a) == 0;
}

static bool are_equal(const Instruction *a, const Instruction *b) {
    const Operation *first = &a->operation;
    const Operation *second = &b->operation;
    return first->kind == second->kind && first->variant == second->variant &&
           first->formula == second->formula && first->given == second->given &&
           memcmp(a->arguments, b->arguments, sizeof a->arguments) == 0 &&
           have_same_bits(&first->number, &second->number, 1) &&
           have_same_bits(first->parameters, second->parameters, MAX_MAP_PARAMETERS);
}

// Terms that differ only by a cast or a broadcast come to equal instructions.
static uint8_t append(Attempt *attempt, Instruction instruction) {
    Group *group = attempt->group;
    for (size_t i = 0; i < group->instruction_count; i++)
        if (are_equal(&group->instructions[i], &instruction)) return (uint8_t)i;
    group->number_count += operation_number_count(&instruction.operation);
    if (check(attempt, group->instruction_count < MAX_INSTRUCTIONS &&
                           group->number_count <= MAX_FUSION_NUMBERS))
        note(attempt, ARRAY_APPEND(group->instructions, group->instruction_count, instruction));
    return attempt->fits ? (uint8_t)(group->instruction_count - 1) : 0;
}

static Extent extent_of(const Attempt *attempt, uint8_t instruction) {
    return attempt->fits ? attempt->group->instructions[instruction].extent : EXTENT_SCALAR;
}

// The instruction, as one of that extent can take it.
static uint8_t widened(Attempt *attempt, uint8_t source, Extent extent) {
    if (extent != EXTENT_ELEMENT || extent_of(attempt, source) != EXTENT_ROW) return source;
    return append(attempt, (Instruction){{OPERATION_COPY}, EXTENT_ELEMENT, 1, {source}});
}

static uint8_t rounded(Attempt *attempt, const Term *term, uint8_t source) {
    if (!attempt->fits || !term->is_tested || !datatype_is_half(term->datatype)) return source;
    const Operation rounding = {OPERATION_ROUND, term->datatype};
    return append(attempt, (Instruction){rounding, extent_of(attempt, source), 1, {source}});
}

static const Known *find_known(const Group *group, Argument use) {
    for (const Known *each = group->known; each < group->known + group->known_count; each++)
        if (each->use.term == use.term && same_access(each->use.access, use.access)) return each;
    return NULL;
}

static uint8_t remember(Attempt *attempt, Known known) {
    Group *group = attempt->group;
    if (check(attempt, group->known_count < MOST_KNOWN_TERMS))
        note(attempt, ARRAY_APPEND(group->known, group->known_count, known));
    return known.instruction;
}

static uint8_t load(Attempt *attempt, Argument use) {
    Group *group = attempt->group;
    const Datatype datatype = term_of(attempt, use.term)->datatype;
    if (datatype_is_float(datatype)) require_precision(attempt, datatype_computed(datatype));
    require_whole_rows(attempt, use.access);
    const Operation loading = {OPERATION_LOAD, (unsigned)group->input_count};
    if (check(attempt, group->input_count < MAX_FUSION_INPUTS))
        note(attempt, ARRAY_APPEND(group->inputs, group->input_count, use));
    return append(attempt, (Instruction){loading, access_extent(use.access)});
}

static bool can_repeat(const Placing *placing, TermId id) {
    const Term *term = &placing->terms.items[id];
    const Placement *place = &placing->places[id];
    return !term_is_given(term) && !place->is_final && !place->is_written &&
           !(term->is_tested && place->group);
}

bool term_is_light(const Placing *placing, TermId id, size_t count) {
    return placing->terms.items[id].count < count && can_repeat(placing, id) &&
           placing->places[id].height <= MOST_LIGHT_HEIGHT;
}

// What computing a term again would cost, in passes over memory.
typedef struct {
    TermId seen[MOST_REPEATED_TERMS];
    size_t seen_count;
    size_t passes;
} Cost;

// NOLINTBEGIN(misc-no-recursion): a term with no place is at most MOST_DEPTH from those with one
static void add_cost(const Attempt *attempt, TermId id, Cost *cost) {
    const Term *term = term_of(attempt, id);
    const Group *group = attempt->group;
    if (term->count < group->count || cost->passes > STORE_AND_LOAD ||
        find_known(group, (Argument){id, all_elements(group)}))
        return;
    for (size_t i = 0; i < cost->seen_count; i++)
        if (cost->seen[i] == id) return;
    if (cost->seen_count == MOST_REPEATED_TERMS) {
        cost->passes = STORE_AND_LOAD + 1;
        return;
    }
    cost->seen[cost->seen_count++] = id;
    if (can_repeat(attempt->placing, id)) {
        cost->passes += term->work;
        for (int k = 0; k < term->argument_count; k++)
            add_cost(attempt, term->arguments[k].term, cost);
    } else {
        const bool is_in_memory = term_is_given(term) || attempt->placing->places[id].is_written;
        cost->passes += is_in_memory ? 1 : STORE_AND_LOAD;
    }
}

static bool is_better_repeated(const Attempt *attempt, Argument use) {
    if (!attempt->may_repeat) return false;
    if (term_is_light(attempt->placing, use.term, attempt->group->count)) return true;
    if (!can_repeat(attempt->placing, use.term) ||
        !same_access(use.access, all_elements(attempt->group)))
        return false;
    Cost cost = {0};
    add_cost(attempt, use.term, &cost);
    return cost.passes <= STORE_AND_LOAD;
}

static uint8_t visit(Attempt *attempt, Argument use);

static uint8_t compute(Attempt *attempt, Argument use) {
    const Term *term = term_of(attempt, use.term);
    require_precision(attempt, term->precision);
    Instruction instruction = {term->operation, EXTENT_SCALAR, term->argument_count};
    for (int k = 0; k < term->argument_count; k++) {
        instruction.arguments[k] = visit(attempt, use_of(term->arguments[k], use.access));
        const Extent extent = extent_of(attempt, instruction.arguments[k]);
        if (extent > instruction.extent) instruction.extent = extent;
    }
    if (term->operation.kind == OPERATION_CONSTANT) return append(attempt, instruction);
    if (term->operation.kind == OPERATION_COPY)
        return rounded(attempt, term, instruction.arguments[0]);
    for (int k = 0; k < term->argument_count; k++)
        instruction.arguments[k] = widened(attempt, instruction.arguments[k], instruction.extent);
    return rounded(attempt, term, append(attempt, instruction));
}

static uint8_t visit(Attempt *attempt, Argument use) {
    const Known *known = attempt->fits ? find_known(attempt->group, use) : NULL;
    if (known) return known->instruction;
    const Group *home = attempt->placing->places[use.term].group;
    if (!attempt->fits) return 0;
    const bool is_loaded = term_of(attempt, use.term)->operation.kind == OPERATION_LOAD ||
                           (home && !is_better_repeated(attempt, use));
    check(attempt, !is_loaded || !home || home->position < attempt->group->position);
    const uint8_t instruction = is_loaded ? load(attempt, use) : compute(attempt, use);
    return remember(attempt, (Known){use, instruction, is_loaded});
}
// NOLINTEND(misc-no-recursion)

static Status add_output(Group *group, TermId id, FusionOutput output) {
    size_t count = group->output_count;
    TRY(ARRAY_APPEND(group->output_terms, count, id));
    return ARRAY_APPEND(group->outputs, group->output_count, output);
}

static void add_sum(Attempt *attempt, TermId id, uint8_t source, Extent extent) {
    Group *group = attempt->group;
    const Term *term = term_of(attempt, id);
    const AccessPattern kept = term->arguments[0].access;
    if (kept.length > 1) require_columns(attempt, kept.inner > 1 ? kept.inner : kept.length);
    group->sum_count++;
    group->column_sum_count += access_extent(kept) == EXTENT_ELEMENT;
    const FusionOutput sum = {term->datatype, source, extent, true, kept, term->operation.number};
    if (check(attempt,
              group->sum_count <= MAX_FUSION_SUMS && group->column_sum_count <= MAX_COLUMN_SUMS))
        note(attempt, add_output(group, id, sum));
}

static void add_reduction(Attempt *attempt, TermId id, AccessPattern over) {
    Group *group = attempt->group;
    const Term *term = term_of(attempt, id);
    const Argument *x = term->arguments;
    const Extent extent = over.inner == 1 ? EXTENT_ELEMENT : EXTENT_ROW;
    check(attempt, extent == EXTENT_ELEMENT || term->count == 1);
    require_precision(attempt, term->precision);
    uint8_t source = visit(attempt, (Argument){x->term, over});
    if (!term_reduces_held_rows(&attempt->placing->terms, term)) {
        add_sum(attempt, id, source, extent);
        return;
    }
    require_columns(attempt, x->access.inner);
    group->holds_rows |= attempt->fits;
    source = widened(attempt, source, EXTENT_ELEMENT);
    const uint8_t result = append(attempt, (Instruction){term->operation, EXTENT_ROW, 1, {source}});
    remember(attempt, (Known){{id, x->access}, rounded(attempt, term, result)});
}

static Extent extent_in(const Group *group, AccessPattern access) {
    if (same_access(access, all_elements(group))) return EXTENT_ELEMENT;
    return is_each_row(group, access) ? EXTENT_ROW : EXTENT_SCALAR;
}

static bool is_placed_by(const Placing *placing, const Group *group, const Known *known) {
    const TermId id = known->use.term;
    return !term_is_given(&placing->terms.items[id]) && !placing->places[id].group &&
           extent_in(group, known->use.access) != EXTENT_SCALAR;
}

// Each term that has its place here may have to be stored later, which cannot be refused then.
static void reserve_stores(Attempt *attempt) {
    const Group *group = attempt->group;
    size_t count = group->sum_count;
    for (const Known *each = group->known; each < group->known + group->known_count; each++)
        count += attempt->placing->places[each->use.term].group == group ||
                 is_placed_by(attempt->placing, group, each);
    check(attempt, count <= MAX_FUSION_OUTPUTS);
}

Status term_store(const Placing *placing, TermId id) {
    Placement *place = &placing->places[id];
    if (!place->group || place->is_written) return STATUS_OK;
    place->is_written = true;
    const Datatype datatype = placing->terms.items[id].datatype;
    return add_output(place->group, id,
                      (FusionOutput){datatype, place->instruction, place->extent});
}

static Status settle(const Placing *placing, Group *group, const Group *before) {
    for (size_t i = before->output_count; i < group->output_count; i++)
        placing->places[group->output_terms[i]] =
            (Placement){group, .is_final = true, .is_written = true};
    for (size_t i = before->known_count; i < group->known_count; i++) {
        const Known *known = &group->known[i];
        Placement *place = &placing->places[known->use.term];
        if (known->is_loaded)
            TRY(term_store(placing, known->use.term));
        else if (is_placed_by(placing, group, known))
            *place = (Placement){group, known->instruction, extent_in(group, known->use.access),
                                 place->height};
    }
    return STATUS_OK;
}

// The lists may have moved.
static void roll_back(Group *group, Group before) {
    before.instructions = group->instructions;
    before.known = group->known;
    before.inputs = group->inputs;
    before.outputs = group->outputs;
    before.output_terms = group->output_terms;
    *group = before;
}

Status group_try(Placing *placing, Group *group, TermId id, bool may_repeat, bool *joined) {
    const Group before = *group;
    Attempt attempt = {placing, group, may_repeat, true};
    const Term *term = term_of(&attempt, id);
    const size_t count = term_domain(&placing->terms, term);
    const AccessPattern over = {count == group->count ? 1 : group->columns, count};
    if (check(&attempt, extent_in(group, over) != EXTENT_SCALAR)) {
        if (operation_reduces(term->operation.kind))
            add_reduction(&attempt, id, over);
        else
            visit(&attempt, (Argument){id, over});
        reserve_stores(&attempt);
    }
    *joined = attempt.fits;
    if (attempt.fits) return settle(placing, group, &before);
    roll_back(group, before);
    return attempt.status;
}

void group_free(Group *group) {
    free(group->instructions);
    free(group->known);
    free(group->inputs);
    free(group->outputs);
    free(group->output_terms);
    free(group);
}
