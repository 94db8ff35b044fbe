#include "kernels/op.h"

#include <math.h>
#include <string.h>

// The end of the list if there is none.
static int first_with_gradient(const Op *op) {
    int first = 0;
    while (op->inputs[first].name && !op->inputs[first].gradient) first++;
    return first;
}

bool op_has_gradient(const Op *op) {
    return op->inputs[first_with_gradient(op)].name != NULL;
}

Call op_call(const Op *op, const Backend *backend) {
    Call call = {.op = op, .backend = backend};
    for (int i = 0; op->parameters[i].name; i++) call.parameters[i] = op->parameters[i].fallback;
    return call;
}

static Status fail_datatype(const Port *port, const Tensor *input, const char *needed) {
    return fail(STATUS_BAD_DATATYPE, "input \"%s\" is %s, and must be %s", port->name,
                datatype_name(input->datatype), needed);
}

static Status fail_mixed_types(const char *name, const Tensor *tensor, const char *other_name,
                               const Tensor *other) {
    return fail(STATUS_BAD_DATATYPE,
                "input \"%s\" is %s and \"%s\" is %s: they must have one type, so cast one", name,
                datatype_name(tensor->datatype), other_name, datatype_name(other->datatype));
}

// What the port's type must be, or NULL if this one will do.
static const char *needed_datatype(PortKind kind, Datatype datatype) {
    switch (kind) {
    case PORT_FLAGS:
    case PORT_ANY:
    case PORT_OPERAND: return NULL;
    case PORT_INDEX: return datatype_is_integer(datatype) ? NULL : "of an integer type";
    case PORT_FLOAT:
    case PORT_REAL: return datatype_is_float(datatype) ? NULL : "FP16, BF16, FP32 or FP64";
    default: return datatype == DATATYPE_BOOL ? "of a float or an integer type" : NULL;
    }
}

static bool shares_type(const Call *call, int input) {
    const PortKind kind = call->op->inputs[input].kind;
    if (kind == PORT_TARGET) return datatype_is_float(call->inputs[input].datatype);
    return kind == PORT_FLOAT || port_is_promoted(kind);
}

static Status check_datatype(const Call *call, const Port *port, const Tensor *input) {
    const char *needed = needed_datatype(port->kind, input->datatype);
    if (needed) return fail_datatype(port, input, needed);
    if (!shares_type(call, (int)(input - call->inputs))) return STATUS_OK;
    int first = 0;
    while (!tensor_is_present(&call->inputs[first]) || !shares_type(call, first)) first++;
    if (input->datatype == call->inputs[first].datatype) return STATUS_OK;
    return fail_mixed_types(port->name, input, call->op->inputs[first].name, &call->inputs[first]);
}

static Status check_input(const Call *call, const Port *port, const Tensor *input) {
    if (!tensor_is_present(input))
        return port->optional ? STATUS_OK
                              : fail(STATUS_MISSING_INPUT, "input \"%s\" is missing", port->name);
    if (port->rank != 0 && input->shape.rank != port->rank)
        return fail(STATUS_SHAPE_MISMATCH, "input \"%s\" has shape %s, and must have rank %d",
                    port->name, shape_text(&input->shape).text, port->rank);
    return check_datatype(call, port, input);
}

static Status check_upstream(const Call *call, int index) {
    const char *name = call->op->outputs[index].gradient;
    const Tensor *upstream = &call->upstream[index];
    const Tensor *output = &call->outputs[index];
    const Datatype datatype = call->inputs[first_with_gradient(call->op)].datatype;
    if (!tensor_is_present(upstream))
        return call->op->is_loss ? STATUS_OK
                                 : fail(STATUS_MISSING_INPUT, "input \"%s\" is missing", name);
    if (!datatype_is_float(output->datatype) || !datatype_is_float(datatype))
        return fail(STATUS_BAD_DATATYPE, "only floats have gradients, and this call has %s to %s",
                    datatype_name(datatype), datatype_name(output->datatype));
    if (upstream->datatype != output->datatype)
        return fail_mixed_types(name, upstream, call->op->outputs[index].name, output);
    if (!shapes_unify(call->symbols, &upstream->shape, &output->shape))
        return fail(STATUS_SHAPE_MISMATCH, "input \"%s\" has shape %s, and \"%s\" has %s", name,
                    shape_text(&upstream->shape).text, call->op->outputs[index].name,
                    shape_text(&output->shape).text);
    return STATUS_OK;
}

Status op_infer(Call *call) {
    const Op *op = call->op;
    for (int i = 0; op->parameters[i].name; i++)
        if (isnan(call->parameters[i]))
            return fail(STATUS_BAD_PARAMETER, "parameter \"%s\" is missing",
                        op->parameters[i].name);
    for (int i = 0; op->inputs[i].name; i++) {
        TRY(check_input(call, &op->inputs[i], &call->inputs[i]));
        const bool wanted = call->backward && op->inputs[i].derivative == DERIVATIVE_COMPUTED &&
                            (call->wanted >> i & 1) && datatype_is_float(call->inputs[i].datatype);
        call->gradients[i] = wanted ? tensor_like(&call->inputs[i]) : (Tensor){0};
    }
    TRY(op->infer(call));
    for (int i = 0; call->backward && op->outputs[i].gradient; i++) TRY(check_upstream(call, i));
    return STATUS_OK;
}

Status op_prepare(Call *call) {
    call->scratch_bytes = 0;
    return call->op->prepare ? call->op->prepare(call) : STATUS_OK;
}

void op_launch(Lane *lane, const Call *call) {
    (call->backward ? call->op->backward : call->op->forward)(lane, call);
}

Status op_refuse_gradient(const char *input) {
    return fail(STATUS_BAD_PROGRAM,
                "input \"%s\" is being trained, and this op has no gradient by it; pass it through "
                "detach to make it a constant",
                input);
}

Status op_explain_fault(const Op *op, Fault fault) {
    if (fault.kind == FAULT_NAN_BOUNDARY)
        return fail(STATUS_BAD_DATA, "input \"boundaries\": element %zu is NaN", fault.index);
    if (fault.kind == FAULT_DESCENDING_BOUNDARY)
        return fail(STATUS_BAD_DATA, "input \"boundaries\": element %zu is below the one before it",
                    fault.index);
    if (fault.kind == FAULT_DOES_NOT_FIT)
        return fail(STATUS_BAD_DATA, "input \"x\": element %zu does not fit the integer type",
                    fault.index);
    if (fault.kind == FAULT_NO_DISTRIBUTION)
        return fail(STATUS_BAD_DATA,
                    "input \"logits\": row %zu holds NaN or Infinity, or nothing but -Infinity",
                    fault.index);
    const Port *port = op->inputs;
    while (port[1].name && port->kind != PORT_INDEX && port->kind != PORT_TARGET) port++;
    return fail(STATUS_BAD_DATA, "input \"%s\": element %zu is an index out of range", port->name,
                fault.index);
}

Status op_check_same_shape(const Call *call, int input, int other) {
    const Tensor *tensor = &call->inputs[input];
    const Shape *shape = &call->inputs[other].shape;
    if (!tensor_is_present(tensor) || shapes_unify(call->symbols, &tensor->shape, shape))
        return STATUS_OK;
    return fail(STATUS_SHAPE_MISMATCH, "input \"%s\" has shape %s, and \"%s\" has %s",
                call->op->inputs[input].name, shape_text(&tensor->shape).text,
                call->op->inputs[other].name, shape_text(shape).text);
}

// A scalar counts as a vector of one.
static Status check_dimension(const Call *call, int parameter, int given, int rank) {
    if (rank == 0) rank = 1;
    if (given >= -rank && given < rank) return STATUS_OK;
    return fail(STATUS_BAD_PARAMETER, "parameter \"%s\" is %d, and input \"%s\" has shape %s",
                call->op->parameters[parameter].name, given, call->op->inputs[0].name,
                shape_text(&call->inputs[0].shape).text);
}

Status op_dimension(const Call *call, int parameter, int *dimension) {
    TRY(check_dimension(call, parameter, (int)call->parameters[parameter],
                        call->inputs[0].shape.rank));
    *dimension = op_checked_dimension(call, parameter);
    return STATUS_OK;
}

int op_checked_dimension(const Call *call, int parameter) {
    const int rank = call->inputs[0].shape.rank;
    return rank > 0 ? ((int)call->parameters[parameter] + rank) % rank : 0;
}

Status op_check_dimensions(const Call *call, int parameter, int rank) {
    for (int i = 0; i < call->dimensions.count; i++)
        TRY(check_dimension(call, parameter, call->dimensions.items[i], rank));
    if (__builtin_popcount(op_dimension_bits(call, rank)) == call->dimensions.count)
        return STATUS_OK;
    return fail(STATUS_BAD_PARAMETER, "parameter \"%s\" names a dimension twice",
                call->op->parameters[parameter].name);
}

int op_dimension_at(const Call *call, int position, int rank) {
    return rank > 0 ? (call->dimensions.items[position] + rank) % rank : 0;
}

unsigned op_dimension_bits(const Call *call, int rank) {
    unsigned bits = 0;
    for (int i = 0; i < call->dimensions.count; i++) bits |= 1U << op_dimension_at(call, i, rank);
    return bits;
}

Status op_infer_like_input(Call *call) {
    call->outputs[0] = tensor_like(&call->inputs[0]);
    return STATUS_OK;
}

Map op_map(const Call *call, const Formula *formula) {
    Map map = {.formula = formula,
               .datatype = call->inputs[0].datatype,
               .shape = call->inputs[0].shape,
               .sum_divisor = 1,
               .scratch = call->scratch};
    memcpy(map.parameters, call->parameters, sizeof call->parameters);
    return map;
}
