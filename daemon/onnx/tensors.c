#include "daemon/onnx/tensors.h"

#include <stdlib.h>

enum { MAX_LITERAL_ELEMENTS = 64 };

// What the nodes do with a value.
typedef struct {
    bool is_read;
    bool sets_shape;
    bool is_statistic;
    bool is_number; // if it has one element
} Use;

static void note_uses(const WiredNode *wired, Use *uses) {
    const OnnxRule *rule = wired->rule;
    bool sets_shape = false;
    for (size_t i = 0; i < wired->node->output_count; i++)
        sets_shape |= wired->outputs[i] != NO_WIRE && uses[wired->outputs[i]].sets_shape;
    for (size_t i = 0; i < wired->node->input_count; i++) {
        if (wired->inputs[i] == NO_WIRE) continue;
        Use *use = &uses[wired->inputs[i]];
        use->is_read = true;
        use->sets_shape |=
            has_input(rule->shaping, i) || (sets_shape && !has_input(rule->unread, i));
        use->is_statistic |= has_input(rule->statistics, i);
        use->is_number |= rule->takes_numbers;
    }
    // Exporters keep equal initializers once, and give them their other names so.
    if (strcmp(rule->op_type, "Identity") == 0 && wired->outputs[0] != NO_WIRE)
        uses[wired->inputs[0]].is_statistic |= uses[wired->outputs[0]].is_statistic;
}

static bool is_weight(const OnnxTensor *tensor, const Use *use) {
    const size_t count = shape_count(&tensor->shape);
    const bool is_scalar = tensor->shape.rank == 0 || (count == 1 && use->is_number);
    return datatype_is_float(tensor->datatype) && count > 0 && !is_scalar && !use->sets_shape &&
           !use->is_statistic && !tensor->is_buffer;
}

// With room for as many tensors as there may be.
typedef struct {
    Blueprint *blueprint;
    NetworkTensor *tensors;
    const Use *uses;
} Pass;

static Status add_tensor(const Pass *pass, Wire wire, NetworkTensor tensor) {
    Network *network = &pass->blueprint->network;
    TRY(pool_adopt(&pass->blueprint->pool, &tensor.name));
    if (tensor.alias) TRY(pool_adopt(&pass->blueprint->pool, &tensor.alias));
    pass->blueprint->inputs[network->input_count + network->tensor_count] = wire;
    pass->tensors[network->tensor_count++] = tensor;
    return STATUS_OK;
}

static Status add_constant(const Pass *pass, Wire wire, const OnnxTensor *tensor) {
    if (wire == NO_WIRE || !pass->uses[wire].is_read) return STATUS_OK;
    Blueprint *blueprint = pass->blueprint;
    const ValueType type = {tensor->datatype, tensor->shape};
    if (!tensor->data && type_bytes(&type) > 0)
        return fail(STATUS_BAD_DATA, "the constant \"%.128s\" has no data", tensor->name);
    const void *data = pool_copy(&blueprint->pool, tensor->data, type_bytes(&type));
    if (!data) return fail_out_of_host_memory();
    if (shape_count(&type.shape) > MAX_LITERAL_ELEMENTS)
        return add_tensor(pass, wire, (NetworkTensor){tensor->name, type, data});
    blueprint->literals[blueprint->literal_count++] = (BlueprintLiteral){wire, type, data};
    return STATUS_OK;
}

static OnnxTensor constant_of(const OnnxNode *node) {
    const OnnxAttribute *value = node->attributes;
    const bool is_list = value->kind == ONNX_INTS || value->kind == ONNX_FLOATS;
    const Shape shape = is_list ? shape_vector(value->count) : (Shape){0};
    OnnxTensor tensor = value->tensor;
    if (value->kind == ONNX_INT || value->kind == ONNX_INTS)
        tensor = (OnnxTensor){.datatype = DATATYPE_INT64, .shape = shape, .data = value->ints};
    else if (value->kind != ONNX_TENSOR)
        tensor = (OnnxTensor){.datatype = DATATYPE_FP32, .shape = shape, .data = value->floats};
    tensor.name = node->outputs[0];
    return tensor;
}

static Status add_all(const Pass *pass, const OnnxFile *file, const Wiring *wiring) {
    for (Wire i = 0; i < file->initializer_count; i++) {
        const OnnxTensor *each = &file->initializers[i];
        if (!is_weight(each, &pass->uses[i])) continue;
        TRY(add_tensor(
            pass, i,
            (NetworkTensor){each->name, {each->datatype, each->shape}, NULL, i, each->alias}));
        pass->blueprint->network.weight_count++;
    }
    for (Wire i = 0; i < file->initializer_count; i++)
        if (!is_weight(&file->initializers[i], &pass->uses[i]))
            TRY(add_constant(pass, i, &file->initializers[i]));
    for (const WiredNode *each = wiring->nodes; each < wiring->nodes + wiring->node_count; each++) {
        if (each->rule->translate) continue;
        const OnnxTensor tensor = constant_of(each->node);
        TRY(add_constant(pass, each->outputs[0], &tensor));
    }
    return STATUS_OK;
}

static Status add_inputs(Blueprint *blueprint, const OnnxFile *file, const Wiring *wiring) {
    NetworkPort *ports = blueprint_allocate(blueprint, wiring->input_count, sizeof *ports);
    if (!ports) return fail_out_of_host_memory();
    for (size_t i = 0; i < wiring->input_count; i++) {
        const OnnxPort *port = wiring->inputs[i];
        ports[i] = (NetworkPort){port->name, {port->datatype, port->shape}};
        TRY(pool_adopt(&blueprint->pool, &ports[i].name));
        blueprint->inputs[i] = (Wire)(file->initializer_count + i);
    }
    blueprint->network.inputs = ports;
    blueprint->network.input_count = wiring->input_count;
    return STATUS_OK;
}

static Status run(Blueprint *blueprint, const OnnxFile *file, const Wiring *wiring, Use *uses) {
    size_t most = file->initializer_count;
    for (size_t i = 0; i < file->output_count; i++) uses[wiring->outputs[i]].is_read = true;
    for (size_t i = wiring->node_count; i-- > 0;) {
        note_uses(&wiring->nodes[i], uses);
        most += !wiring->nodes[i].rule->translate;
    }
    NetworkTensor *tensors = blueprint_allocate(blueprint, most, sizeof *tensors);
    blueprint->network.tensors = tensors;
    blueprint->literals = blueprint_allocate(blueprint, most, sizeof(BlueprintLiteral));
    blueprint->inputs = blueprint_allocate(blueprint, wiring->input_count + most, sizeof(Wire));
    if (!tensors || !blueprint->literals || !blueprint->inputs) return fail_out_of_host_memory();
    TRY(add_inputs(blueprint, file, wiring));
    return add_all(&(Pass){blueprint, tensors, uses}, file, wiring);
}

Status collect_tensors(Blueprint *blueprint, const OnnxFile *file, const Wiring *wiring) {
    Use *uses = calloc(wiring->wire_count + 1, sizeof *uses);
    const Status status = uses ? run(blueprint, file, wiring, uses) : fail_out_of_host_memory();
    free(uses);
    return status;
}
