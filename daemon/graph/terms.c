// An elementwise op says what it does by queuing its work on a lane that only takes notes. So one
// that is added fuses with no word here.
#include "daemon/graph/terms.h"

#include "daemon/graph/constants.h"
#include "daemon/graph/row_rules.h"
#include "kernels/ops/reduction.h"
#include "protocol/array.h"

#include <math.h>

typedef struct {
    Lane lane;
    Terms *terms;
    const Node *node;
    Datatype precision;
    bool fuses; // so far
    Status status;
    // To the op, a value lies at `addresses` + its id.
    Location *locations;
    char *addresses;
} Tracer;

// False unless the dimensions that it walks are neighbours, and it walks them in order.
static bool find_access(const Shape *shape, const size_t *strides, AccessPattern *access) {
    *access = (AccessPattern){1, 1};
    size_t inner = 1;
    for (int i = shape->rank - 1; i >= 0; inner *= shape->dims[i--]) {
        if (shape->dims[i] == 1 || strides[i] == 0) continue;
        if (access->length == 1) access->inner = inner;
        if (strides[i] != access->length || inner != access->inner * access->length) return false;
        access->length *= shape->dims[i];
    }
    return true;
}

static TermId add_term(Tracer *tracer, Term term) {
    Terms *terms = tracer->terms;
    if (tracer->status == STATUS_OK)
        tracer->status = ARRAY_APPEND(terms->items, terms->count, term);
    return (TermId)terms->count - 1;
}

static Term begin_term(const Tracer *tracer, Operation operation, size_t count) {
    return (Term){operation, count, tracer->precision, tracer->precision, tracer->node};
}

static ValueId value_at(const Tracer *tracer, const void *data) {
    return (ValueId)((const char *)data - tracer->addresses);
}

static void add_argument(Tracer *tracer, Term *term, const Operand *operand, const Shape *shape) {
    Argument *argument = &term->arguments[term->argument_count++];
    if (!operand->data) {
        const Operation constant = {OPERATION_CONSTANT, .number = operand->constant};
        *argument = (Argument){add_term(tracer, begin_term(tracer, constant, 1)), {1, 1}};
        return;
    }
    argument->term = tracer->terms->roots[value_at(tracer, operand->data)];
    tracer->fuses &= find_access(shape, operand->strides, &argument->access) &&
                     argument->access.length == tracer->terms->items[argument->term].count;
}

static void define(Tracer *tracer, const void *data, Term term) {
    Term *defined = &tracer->terms->items[value_at(tracer, data)];
    tracer->fuses &= defined->count == term.count;
    term.datatype = defined->datatype;
    *defined = term;
}

// What the op's row does not declare is 0.
static unsigned given_parameters(const Op *row, const double *values) {
    unsigned given = 0;
    for (int i = 0; i < MAX_MAP_PARAMETERS; i++) {
        const double usual = i < MAX_PARAMETERS ? row->parameters[i].fallback : 0;
        if (values[i] != usual || signbit(values[i]) != signbit(usual) || !isfinite(usual))
            given |= 1U << i;
    }
    return given;
}

static void trace_map(Lane *lane, const Map *map) {
    Tracer *tracer = (Tracer *)lane;
    const Formula *formula = map->formula;
    const Operation operation = {
        OPERATION_FORMULA, .formula = formula,
        .parameters = pool_copy(&tracer->terms->pool, map->parameters, sizeof map->parameters),
        .given = given_parameters(tracer->node->op->row, map->parameters),
        .is_implied = tracer->node->is_implied};
    if (!operation.parameters) tracer->status = fail_out_of_host_memory();
    Term term = begin_term(tracer, operation, shape_count(&map->shape));
    for (int k = 0; k < formula->input_count; k++)
        add_argument(tracer, &term, &map->inputs[k], &map->shape);
    if (map->sum.data) {
        Term sum = begin_term(tracer, (Operation){OPERATION_SUM, .number = map->sum_divisor}, 1);
        sum.arguments[sum.argument_count++] = (Argument){add_term(tracer, term), {1, 1}};
        define(tracer, map->sum.data, sum);
    }
    for (int k = 0; k < formula->output_count; k++, term.operation.variant++)
        if (map->outputs[k].data) define(tracer, map->outputs[k].data, term);
}

static void trace_elementwise(Lane *lane, const Elementwise *work) {
    static const struct {
        OperationKind kind;
        int input_count;
    } kinds[] = {[ELEMENT_COPY] = {OPERATION_COPY, 1},
                 [ELEMENT_SELECT] = {OPERATION_SELECT, 3},
                 [ELEMENT_COMPARE] = {OPERATION_COMPARE, 2},
                 [ELEMENT_LOGIC] = {OPERATION_LOGIC, 2}};
    Tracer *tracer = (Tracer *)lane;
    tracer->fuses &= work->kind < COUNT_OF(kinds);
    if (!tracer->fuses) return;
    Term term = begin_term(tracer, (Operation){kinds[work->kind].kind, work->accepted},
                           shape_count(&work->shape));
    for (int k = 0; k < kinds[work->kind].input_count; k++)
        add_argument(tracer, &term, &work->inputs[k], &work->shape);
    define(tracer, work->output.data, term);
}

static ValueId only_output(const Tracer *tracer) {
    return tracer->node->outputs[0];
}

// Its gradient is a cast too, of its last input.
static void describe_cast(Tracer *tracer) {
    const Node *node = tracer->node;
    const Terms *terms = tracer->terms;
    const Term *result = &terms->items[only_output(tracer)];
    const Argument x = {terms->roots[node->inputs[node->input_count - 1]], {1, result->count}};
    Term term = begin_term(tracer, (Operation){OPERATION_COPY}, result->count);
    term.arguments[term.argument_count++] = x;
    if (result->datatype == DATATYPE_BOOL) {
        term.operation = (Operation){OPERATION_LOGIC, BOTH_TRUE};
        term.arguments[term.argument_count++] = x;
    }
    term.is_tested = !node->is_implied;
    define(tracer, tracer->addresses + only_output(tracer), term);
}

bool term_reduces_held_rows(const Terms *terms, const Term *term) {
    const Argument *x = term->arguments;
    return operation_reduces(term->operation.kind) && term->count > 1 &&
           x->access.inner <= LONGEST_HELD_ROW &&
           x->access.inner * x->access.length == terms->items[x->term].count;
}

static void describe_reduction(Tracer *tracer, OperationKind kind) {
    const Terms *terms = tracer->terms;
    Call call;
    tracer->status = row_call(&call, terms->graph, tracer->node, NULL);
    if (tracer->status != STATUS_OK) return;
    const size_t each = reduced_count(&call);
    const Operation operation = {kind, .number = node_is(tracer->node, "mean") ? (double)each : 1};
    Term term = begin_term(tracer, operation, tensor_count(call.outputs));
    Argument *x = &term.arguments[term.argument_count++];
    x->term = terms->roots[tracer->node->inputs[0]];
    const Shape *shape = &call.inputs[0].shape;
    const Operand result = map_operand(&(Tensor){.shape = reduced_shape(&call)}, shape);
    tracer->fuses &= each > 1 && datatype_is_float(call.inputs[0].datatype) &&
                     find_access(shape, result.strides, &x->access) &&
                     (kind == OPERATION_SUM || term_reduces_held_rows(terms, &term));
    define(tracer, tracer->addresses + only_output(tracer), term);
}

// Fusions compute in one precision, and with no integers.
static void check_types(Tracer *tracer, const ValueId *values, size_t count) {
    for (size_t i = 0; i < count; i++) {
        const ValueType *type = graph_type(tracer->terms->graph, values[i]);
        if (!type_is_present(type)) continue;
        tracer->fuses &= !datatype_is_integer(type->datatype) && shape_count(&type->shape) > 0;
        if (!datatype_is_float(type->datatype)) continue;
        const Datatype precision = datatype_computed(type->datatype);
        tracer->fuses &= tracer->precision == DATATYPE_NONE || tracer->precision == precision;
        tracer->precision = precision;
    }
}

static void describe(Tracer *tracer) {
    const Node *node = tracer->node;
    const Operator *op = node->op;
    if (op->row->is_elementwise || node_is(node, "mean_grad"))
        op->launch(
            &(Launch){&tracer->lane, tracer->terms->graph, tracer->locations, &tracer->addresses},
            node);
    else if ((node_is(node, "cast") || node_is(node, "cast_grad")) &&
             graph_has(tracer->terms->graph, only_output(tracer)))
        describe_cast(tracer);
    else if (node_is(node, "sum") || node_is(node, "mean"))
        describe_reduction(tracer, OPERATION_SUM);
    else if (node_is(node, "amax") || node_is(node, "amin"))
        describe_reduction(tracer, node_is(node, "amax") ? OPERATION_MAXIMUM : OPERATION_MINIMUM);
}

// Whether each of its outputs now has a term.
static bool trace(Tracer *tracer, const Node *node) {
    Terms *terms = tracer->terms;
    tracer->node = node;
    tracer->precision = DATATYPE_NONE;
    tracer->fuses = node->op->row != NULL;
    check_types(tracer, node->inputs, node->input_count);
    check_types(tracer, node->outputs, node->output_count);
    if (tracer->fuses) describe(tracer);
    for (size_t i = 0; i < node->output_count; i++)
        if (graph_has(terms->graph, node->outputs[i]))
            tracer->fuses &= terms->items[node->outputs[i]].operation.kind != OPERATION_LOAD;
    for (size_t i = 0; !tracer->fuses && i < node->output_count; i++) {
        if (!graph_has(terms->graph, node->outputs[i])) continue;
        Term *term = &terms->items[node->outputs[i]];
        const ValueType *type = graph_type(terms->graph, node->outputs[i]);
        *term = (Term){.count = shape_count(&type->shape), .datatype = type->datatype};
    }
    return tracer->fuses;
}

// Whether a small change in one of the term's arguments may make a large one in the term.
static bool tests_argument(const Term *term, int argument) {
    switch (term->operation.kind) {
    case OPERATION_COPY: return term->is_tested;
    case OPERATION_SELECT: return argument == 0;
    case OPERATION_FORMULA: return node_is(term->node, "floor") || node_is(term->node, "sign");
    case OPERATION_SUM: return false;
    default: return true;
    }
}

static void note_reads(const Terms *terms, const Node *node, bool fuses) {
    for (size_t i = 0; i < node->input_count; i++) {
        if (!graph_has(terms->graph, node->inputs[i])) continue;
        Term *input = &terms->items[terms->roots[node->inputs[i]]];
        input->is_read = true;
        input->is_stored |= !fuses;
    }
    for (size_t i = 0; fuses && i < node->output_count; i++) {
        if (!graph_has(terms->graph, node->outputs[i])) continue;
        const Term *term = &terms->items[node->outputs[i]];
        const OperationKind kind = term->operation.kind;
        for (int k = 0; k < term->argument_count; k++) {
            Term *argument = &terms->items[term->arguments[k].term];
            argument->is_tested |= tests_argument(term, k);
            argument->is_ranked |= kind == OPERATION_MAXIMUM || kind == OPERATION_MINIMUM ||
                                   (kind == OPERATION_COPY && term->is_ranked);
        }
    }
}

static Status trace_all(Tracer *tracer, Kept kept) {
    Terms *terms = tracer->terms;
    const Graph *graph = terms->graph;
    for (ValueId id = 0; id < graph->value_count; id++) {
        const ValueType *type = graph_type(graph, id);
        Term term = {.count = shape_count(&type->shape), .datatype = type->datatype};
        if (literal_number(graph, id, &term.operation.number))
            term.operation.kind = OPERATION_CONSTANT;
        terms->items[id] = term;
        terms->roots[id] = id;
        tracer->locations[id].offset = id;
    }
    for (size_t i = 0; i < graph->node_count && tracer->status == STATUS_OK; i++) {
        const Node *node = &graph->nodes[i];
        if (node_is_view(graph, node))
            terms->roots[node->outputs[0]] = terms->roots[node->inputs[0]];
        else
            terms->fuses[i] = trace(tracer, node);
    }
    TRY(tracer->status);
    for (size_t i = 0; i < kept.count; i++) {
        Term *term = &terms->items[terms->roots[kept.items[i]]];
        term->is_read = term->is_stored = true;
    }
    for (size_t i = graph->node_count; i-- > 0;)
        if (!node_is_view(graph, &graph->nodes[i]))
            note_reads(terms, &graph->nodes[i], terms->fuses[i]);
    return STATUS_OK;
}

Status terms_create(Terms *terms, const Graph *graph, Kept kept) {
    static Backend note_taker = {.map = trace_map, .elementwise = trace_elementwise};
    *terms = (Terms){graph, calloc(array_capacity(graph->value_count), sizeof(Term)),
                     graph->value_count, .roots = calloc(graph->value_count + 1, sizeof(ValueId)),
                     .fuses = calloc(graph->node_count + 1, sizeof(bool))};
    Tracer tracer = {{&note_taker},
                     terms,
                     .locations = calloc(graph->value_count + 1, sizeof(Location)),
                     .addresses = malloc(graph->value_count + 1)};
    const Status status =
        terms->items && terms->roots && terms->fuses && tracer.locations && tracer.addresses
            ? trace_all(&tracer, kept)
            : fail_out_of_host_memory();
    free(tracer.locations);
    free(tracer.addresses);
    return status;
}

void terms_free(Terms *terms) {
    free(terms->items);
    free(terms->roots);
    free(terms->fuses);
    pool_free(&terms->pool);
}
