#include "daemon/graph/constants.h"

#include "daemon/graph/row_rules.h"
#include "kernels/math/scalar.h"

typedef union {
    double wide;
    float single;
    uint16_t half;
    uint8_t flag;
    int64_t whole;
} Element;

static bool is_number(const ValueType *type) {
    return shape_count(&type->shape) == 1 &&
           (datatype_is_float(type->datatype) || type->datatype == DATATYPE_BOOL);
}

static double number_in(const Element *element, Datatype datatype) {
    return datatype == DATATYPE_BOOL ? element->flag != 0 : load_double(element, datatype, 0);
}

static bool read_element(const Graph *graph, ValueId id, Element *element) {
    const Value *value = &graph->values[id];
    if (value->kind != VALUE_LITERAL || shape_count(&value->type.shape) != 1) return false;
    const Numbers *numbers = &graph->literals[value->index];
    char *cursor = (char *)element;
    return numbers->read(numbers, value->type.datatype, 1, sink_to_memory(&cursor)) == STATUS_OK;
}

static bool read_literal(const Graph *graph, ValueId id, Element *element) {
    return is_number(graph_type(graph, id)) && read_element(graph, id, element);
}

bool literal_number(const Graph *graph, ValueId id, double *number) {
    Element element = {0};
    if (id == NO_VALUE || !read_literal(graph, id, &element)) return false;
    *number = number_in(&element, graph_type(graph, id)->datatype);
    return true;
}

bool literal_integer(const Graph *graph, ValueId id, int64_t *number) {
    Element element = {0};
    const Datatype datatype = graph_type(graph, id)->datatype;
    if (!datatype_is_integer(datatype) || !read_element(graph, id, &element)) return false;
    *number = load_integer(&element, datatype, 0);
    return true;
}

static Status read_constant(const Numbers *numbers, Datatype datatype, size_t count, Sink sink) {
    Element element = {0};
    if (datatype == DATATYPE_BOOL)
        element.flag = numbers->constant != 0;
    else
        store_double(&element, datatype, 0, numbers->constant);
    return sink.write(sink.context, &element, count * datatype_size(datatype));
}

Status graph_add_constant(Graph *graph, const char *origin, ValueType type, double number,
                          ValueId *id) {
    const Numbers numbers = {.read = read_constant, .constant = number};
    return graph_add_literal(graph, "constant", origin, &type, &numbers, id);
}

static Status read_data(const Numbers *numbers, Datatype datatype, size_t count, Sink sink) {
    return sink.write(sink.context, numbers->start, count * datatype_size(datatype));
}

static Status hold_data(Graph *graph, Numbers *numbers, const void *data, size_t bytes) {
    numbers->start = pool_copy(&graph->pool, data, bytes);
    if (!numbers->start) return fail_out_of_host_memory();
    numbers->end = numbers->start + bytes;
    return STATUS_OK;
}

Status graph_add_data(Graph *graph, const char *origin, ValueType type, const void *data,
                      ValueId *id) {
    Numbers numbers = {.read = read_data};
    TRY(hold_data(graph, &numbers, data, type_bytes(&type)));
    return graph_add_literal(graph, "constant", origin, &type, &numbers, id);
}

Status graph_adopt_data(Graph *graph) {
    for (Numbers *each = graph->literals; each < graph->literals + graph->literal_count; each++)
        if (each->read == read_data)
            TRY(hold_data(graph, each, each->start, (size_t)(each->end - each->start)));
    return STATUS_OK;
}

static void launch_call(Lane *lane, void *call) {
    op_launch(lane, call);
}

bool node_number(const Graph *graph, const Node *node, double *number) {
    const Op *row = node->op->row;
    if (!row || !(row->is_elementwise || row->is_view) || node->op->is_backward ||
        node->output_count != 1 || !is_number(graph_type(graph, node->outputs[0])))
        return false;
    Element inputs[MAX_INPUTS] = {0};
    for (size_t i = 0; i < node->input_count; i++)
        if (graph_has(graph, node->inputs[i]) && !read_literal(graph, node->inputs[i], &inputs[i]))
            return false;
    Call call;
    if (row_call(&call, graph, node, NULL) != STATUS_OK) return false;
    for (size_t i = 0; i < node->input_count; i++)
        if (tensor_is_present(&call.inputs[i])) call.inputs[i].data = &inputs[i];
    Element output = {0};
    call.outputs[0].data = &output;
    cpu_evaluate((Work){launch_call, &call});
    *number = number_in(&output, call.outputs[0].datatype);
    return true;
}

static Status discard(void *context, const void *bytes, size_t count) {
    (void)context;
    (void)bytes;
    (void)count;
    return STATUS_OK;
}

Status graph_read_literal(const Graph *graph, ValueId id, char *to) {
    const Value *value = &graph->values[id];
    const Numbers *numbers = &graph->literals[value->index];
    const Sink sink = to ? sink_to_memory(&to) : (Sink){discard};
    const Status status =
        numbers->read(numbers, value->type.datatype, shape_count(&value->type.shape), sink);
    return status_at(status_about(status, "input", value->name), value->origin);
}

Status graph_check_literals(const Graph *graph) {
    for (ValueId id = 0; id < graph->value_count; id++)
        if (graph->values[id].kind == VALUE_LITERAL) TRY(graph_read_literal(graph, id, NULL));
    return STATUS_OK;
}
