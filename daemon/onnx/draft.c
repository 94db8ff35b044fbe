#include "daemon/onnx/draft.h"

#include "daemon/graph/constants.h"
#include "daemon/graph/primitives.h"
#include "daemon/graph/row_rules.h"
#include "daemon/onnx/integers.h"
#include "kernels/math/scalar.h"
#include "kernels/ops/concatenation.h"
#include "protocol/array.h"

// In bytes that are written and elements that are read, so it bounds memory and time alike.
enum { HOST_BUDGET = 16 << 20 };

struct Fact {
    const void *data; // once it has been worked out
    uint32_t node;    // that writes it
    uint32_t visited; // how many of that node's inputs have been seen to, while it is worked out
    ValueId reader;   // the value that waits for it meanwhile
    ValueId outer;    // its id in the real graph, once it has one
    bool is_known;    // the host can work it out
    bool is_fixed;
    bool is_needed;
};

static size_t count_of(const Draft *draft, ValueId id) {
    return shape_count(&graph_type(&draft->graph, id)->shape);
}

static bool runs_on_host(const Graph *graph, const Node *node) {
    static const char *const others[] = {"amax",         "amin",    "arange", "concat",
                                         "cumsum",       "gather",  "slice",  "index_copy",
                                         "index_select", "permute", "sum",    "mean"};
    if (node_is_view(graph, node) || is_integer_operator(node->op)) return true;
    const Op *row = node->op->row;
    if (!row || !row->forward || node->output_count != 1) return false;
    if (row->is_elementwise || row->is_view) return true;
    for (size_t i = 0; i < COUNT_OF(others); i++)
        if (node_is(node, others[i])) return true;
    return false;
}

static void note_node(Draft *draft, size_t position) {
    const Node *node = &draft->graph.nodes[position];
    bool is_known = true;
    bool is_fixed = true;
    for (size_t i = 0; i < node->input_count; i++) {
        if (node->inputs[i] == NO_VALUE) continue;
        is_known &= draft->facts[node->inputs[i]].is_known;
        is_fixed &= draft->facts[node->inputs[i]].is_fixed;
    }
    is_known = is_known && runs_on_host(&draft->graph, node) &&
               count_of(draft, node->outputs[0]) <= MAX_KNOWN_ELEMENTS;
    is_fixed = is_known && is_fixed && !node_is(node, "arange") && !node_is(node, "expand");
    for (size_t i = 0; i < node->output_count; i++) {
        Fact *fact = &draft->facts[node->outputs[i]];
        fact->node = (uint32_t)position;
        fact->is_known |= is_known;
        fact->is_fixed = is_fixed;
    }
}

// Gives facts to the values that have been added since the last time.
static Status catch_up(Draft *draft) {
    static const uint64_t nothing = 0;
    while (draft->fact_count < draft->graph.value_count) {
        const Value *value = &draft->graph.values[draft->fact_count];
        const size_t count = shape_count(&value->type.shape);
        const bool is_literal = value->kind == VALUE_LITERAL;
        // A longer list than a shape's may be a table, of which the lengths take a part.
        const Fact fact = {count == 0 ? &nothing : NULL, .outer = NO_VALUE,
                           .is_known = is_literal || count == 0,
                           .is_fixed = is_literal && count <= MAX_RANK};
        TRY(ARRAY_APPEND(draft->facts, draft->fact_count, fact));
    }
    for (; draft->noted_nodes < draft->graph.node_count; draft->noted_nodes++)
        note_node(draft, draft->noted_nodes);
    return STATUS_OK;
}

Status draft_add_input(Draft *draft, ValueId outer, const ValueType *type, const void *data,
                       ValueId *id) {
    TRY(graph_add_input(&draft->graph, "input", NULL, id));
    draft->graph.values[*id].type = *type;
    TRY(catch_up(draft));
    Fact *fact = &draft->facts[*id];
    fact->outer = outer;
    if (data) fact->data = data;
    fact->is_known = fact->data != NULL;
    return STATUS_OK;
}

static Status spend(Draft *draft, size_t count) {
    size_t *spent = &draft->spent[draft->is_optional];
    *spent += min_size(count, HOST_BUDGET + 1);
    if (*spent <= HOST_BUDGET) return STATUS_OK;
    return fail(STATUS_TOO_LARGE, "the model needs over %d MiB worked out on the host",
                HOST_BUDGET >> 20);
}

Status draft_allocate(Draft *draft, size_t bytes, void **memory) {
    TRY(spend(draft, bytes));
    *memory = pool_allocate(&draft->pool, bytes);
    if (!*memory) return fail_out_of_host_memory();
    memset(*memory, 0, bytes);
    return STATUS_OK;
}

static Tensor tensor_of(const Draft *draft, ValueId id) {
    Tensor tensor = graph_tensor(&draft->graph, id);
    if (id != NO_VALUE) tensor.data = (void *)draft->facts[id].data;
    return tensor;
}

typedef struct {
    Draft *draft;
    const Node *node;
    void *output;
    Status status;
} Evaluation;

static Status launch_node(Lane *lane, const Evaluation *evaluation) {
    Draft *draft = evaluation->draft;
    const Node *node = evaluation->node;
    Call call;
    TRY(row_call(&call, &draft->graph, node, lane->backend));
    call.outputs[0] = graph_tensor(&draft->graph, node->outputs[0]);
    call.outputs[0].data = evaluation->output;
    if (node_is(node, "concat")) {
        for (size_t i = 0, offset = 0; i < node->input_count; i++) {
            const Tensor input = tensor_of(draft, node->inputs[i]);
            concatenation_place(lane, &call, &input, &offset);
        }
        return STATUS_OK;
    }
    for (size_t i = 0; i < node->input_count; i++) {
        call.inputs[i] = tensor_of(draft, node->inputs[i]);
        // A reduction reads more than it writes.
        if (!node_is(node, "slice")) TRY(spend(draft, tensor_count(&call.inputs[i])));
    }
    TRY(op_prepare(&call));
    TRY(draft_allocate(draft, call.scratch_bytes, &call.scratch));
    op_launch(lane, &call);
    TRY(lane->backend->finish(lane));
    if (lane->fault == NO_FAULT) return STATUS_OK;
    return op_explain_fault(call.op, fault_from_word(lane->fault));
}

static void queue_node(Lane *lane, void *context) {
    Evaluation *evaluation = context;
    evaluation->status = launch_node(lane, evaluation);
}

// Once the node's inputs have been.
static Status compute_one(Draft *draft, ValueId id) {
    const Value *value = &draft->graph.values[id];
    const Node *node =
        value->kind == VALUE_LITERAL ? NULL : &draft->graph.nodes[draft->facts[id].node];
    if (node && node_is_view(&draft->graph, node)) {
        draft->facts[id].data = draft->facts[node->inputs[0]].data;
        return STATUS_OK;
    }
    Evaluation evaluation = {draft, node};
    TRY(draft_allocate(draft, type_bytes(&value->type), &evaluation.output));
    if (node) {
        cpu_evaluate((Work){queue_node, &evaluation});
        TRY(evaluation.status);
    } else {
        const Numbers *numbers = &draft->graph.literals[value->index];
        char *cursor = evaluation.output;
        TRY(numbers->read(numbers, value->type.datatype, count_of(draft, id),
                          sink_to_memory(&cursor)));
    }
    draft->facts[id].data = evaluation.output;
    return STATUS_OK;
}

// The next input of the value's node that has not been worked out, or NO_VALUE.
static ValueId next_missing(const Draft *draft, ValueId id) {
    if (draft->graph.values[id].kind == VALUE_LITERAL) return NO_VALUE;
    Fact *fact = &draft->facts[id];
    const Node *node = &draft->graph.nodes[fact->node];
    for (; fact->visited < node->input_count; fact->visited++) {
        const ValueId input = node->inputs[fact->visited];
        if (input != NO_VALUE && !draft->facts[input].data) return input;
    }
    return NO_VALUE;
}

// Depth first, with the stack in the facts. What fails, and all that waits for it, is left to the
// device from then on.
static Status compute(Draft *draft, ValueId id) {
    Fact *facts = draft->facts;
    if (facts[id].data) return STATUS_OK;
    facts[id].reader = NO_VALUE;
    Status status = STATUS_OK;
    while (id != NO_VALUE && status == STATUS_OK) {
        const ValueId missing = next_missing(draft, id);
        if (missing == NO_VALUE) {
            status = compute_one(draft, id);
            if (status == STATUS_OK) id = facts[id].reader;
        } else if (facts[missing].is_known) {
            facts[missing].reader = id;
            id = missing;
        } else {
            status = fail(STATUS_BAD_DATA, "a value that sets a shape cannot be worked out");
        }
    }
    // Nothing more is tried on a budget that is used up.
    if (status == STATUS_TOO_LARGE) return status;
    for (; id != NO_VALUE; id = facts[id].reader) facts[id].is_known = false;
    return status;
}

Status draft_compute(Draft *draft, ValueId id, Tensor *tensor) {
    TRY(catch_up(draft));
    if (!draft->facts[id].is_known)
        return fail(STATUS_UNSUPPORTED,
                    "an input that sets a shape follows from over %d elements, or from a layer",
                    MAX_KNOWN_ELEMENTS);
    TRY(compute(draft, id));
    *tensor = tensor_of(draft, id);
    return STATUS_OK;
}

bool draft_knows(Draft *draft, ValueId id, Tensor *tensor) {
    if (id == NO_VALUE || catch_up(draft) != STATUS_OK || !draft->facts[id].is_known) return false;
    draft->is_optional = !draft->facts[id].is_fixed;
    const bool knows = spend(draft, count_of(draft, id)) == STATUS_OK &&
                       draft_compute(draft, id, tensor) == STATUS_OK;
    draft->is_optional = false;
    return knows;
}

bool draft_is_fixed(const Draft *draft, ValueId id) {
    return draft->facts[id].is_fixed;
}

static Status add_literal(Graph *graph, const char *origin, const Tensor *tensor, ValueId *id) {
    const ValueType type = {tensor->datatype, tensor->shape};
    if (tensor_count(tensor) == 1 && datatype_is_float(type.datatype))
        return graph_add_constant(graph, origin, type, load_double(tensor->data, type.datatype, 0),
                                  id);
    return graph_add_data(graph, origin, type, tensor->data, id);
}

// A literal stays one, and a number that the host can work out becomes one.
static Status need(Draft *draft, Graph *graph, const char *origin, ValueId id) {
    if (id == NO_VALUE || draft->facts[id].is_needed) return STATUS_OK;
    Fact *fact = &draft->facts[id];
    fact->is_needed = true;
    Tensor tensor;
    if (draft->graph.values[id].kind == VALUE_LITERAL)
        TRY(draft_compute(draft, id, &tensor));
    else if (!fact->is_fixed || count_of(draft, id) != 1 || !draft_knows(draft, id, &tensor))
        return STATUS_OK;
    return add_literal(graph, origin, &tensor, &fact->outer);
}

static bool must_run(const Draft *draft, const Node *node) {
    for (size_t i = 0; i < node->output_count; i++) {
        const Fact *fact = &draft->facts[node->outputs[i]];
        if (fact->is_needed && fact->outer == NO_VALUE) return true;
    }
    return false;
}

static Status copy_node(Draft *draft, Graph *graph, Node node, Precision precision) {
    ValueId *ports =
        pool_allocate(&draft->pool, (node.input_count + node.output_count) * sizeof *ports);
    if (!ports) return fail_out_of_host_memory();
    for (size_t i = 0; i < node.input_count; i++)
        ports[i] = node.inputs[i] == NO_VALUE ? NO_VALUE : draft->facts[node.inputs[i]].outer;
    for (size_t i = 0; i < node.output_count; i++) {
        const Value *value = &draft->graph.values[node.outputs[i]];
        ValueId *outer = &draft->facts[node.outputs[i]].outer;
        TRY(graph_add_typed_value(graph, value->name, value->type, outer));
        ports[node.input_count + i] = *outer;
    }
    node.inputs = ports;
    node.outputs = ports + node.input_count;
    node.precision = precision;
    return graph_add_node(graph, &node);
}

static Status find_needed(Draft *draft, Graph *graph, const Node *node, const ValueId *results) {
    for (size_t i = 0; i < node->output_count; i++)
        if (node->outputs[i] != NO_VALUE) TRY(need(draft, graph, node->origin, results[i]));
    for (size_t position = draft->graph.node_count; position-- > 0;) {
        const Node *each = &draft->graph.nodes[position];
        if (!must_run(draft, each)) continue;
        for (size_t i = 0; i < each->input_count; i++)
            TRY(need(draft, graph, each->origin, each->inputs[i]));
    }
    return STATUS_OK;
}

Status draft_commit(Draft *draft, Graph *graph, const Node *node, const ValueId *results) {
    TRY(catch_up(draft));
    TRY(find_needed(draft, graph, node, results));
    for (size_t i = 0; i < draft->graph.node_count; i++)
        if (must_run(draft, &draft->graph.nodes[i]))
            TRY(copy_node(draft, graph, draft->graph.nodes[i], node->precision));
    for (size_t i = 0; i < node->output_count; i++) {
        if (node->outputs[i] == NO_VALUE) continue;
        graph->values[node->outputs[i]].type = *graph_type(&draft->graph, results[i]);
        TRY(emit_alias(graph, node->origin, draft->facts[results[i]].outer, node->outputs[i]));
        graph->nodes[graph->node_count - 1].precision = node->precision;
    }
    return STATUS_OK;
}

void draft_free(Draft *draft) {
    graph_free(&draft->graph);
    free(draft->facts);
    pool_free(&draft->pool);
}
