#include "kernels/op.h"

#include <math.h>
#include <string.h>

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
    return fail(STATUS_BAD_DATATYPE, "input \"%s\" is %s and \"%s\" is %s: they must have one type",
                name, datatype_name(tensor->datatype), other_name, datatype_name(other->datatype));
}

static Status check_datatype(const Call *call, const Port *port, const Tensor *input) {
    const bool is_integer = datatype_is_integer(input->datatype);
    if (port->kind == PORT_FLAGS || port->kind == PORT_ANY) return STATUS_OK;
    if (is_integer && port->kind != PORT_FLOAT && port->kind != PORT_ARITHMETIC) return STATUS_OK;
    if (port->kind == PORT_INDEX) return fail_datatype(port, input, "of an integer type");
    if (!datatype_is_float(input->datatype) && (!is_integer || port->kind == PORT_FLOAT))
        return fail_datatype(port, input,
                             port->kind == PORT_FLOAT ? "FP16, BF16, FP32 or FP64"
                                                      : "of a float or an integer type");
    const bool shares_type = port->kind != PORT_NUMBER && port->kind != PORT_BOUNDARIES;
    if (shares_type && input->datatype != call->inputs[0].datatype)
        return fail_mixed_types(port->name, input, call->op->inputs[0].name, &call->inputs[0]);
    return STATUS_OK;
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
    if (!tensor_is_present(upstream))
        return call->op->is_loss ? STATUS_OK
                                 : fail(STATUS_MISSING_INPUT, "input \"%s\" is missing", name);
    if (!datatype_is_float(output->datatype) || !datatype_is_float(call->inputs[0].datatype))
        return fail(STATUS_BAD_DATATYPE, "only floats have gradients, and this call has %s to %s",
                    datatype_name(call->inputs[0].datatype), datatype_name(output->datatype));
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
                            (call->wanted >> i & 1);
        call->gradients[i] = wanted ? tensor_like(&call->inputs[i]) : (Tensor){0};
    }
    TRY(op->infer(call));
    for (int i = 0; call->backward && op->outputs[i].name; i++) TRY(check_upstream(call, i));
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

Status op_dimension(const Call *call, int parameter, int *dimension) {
    const Shape *shape = &call->inputs[0].shape;
    const int rank = shape->rank > 0 ? shape->rank : 1;
    const int given = (int)call->parameters[parameter];
    if (given < -rank || given >= rank)
        return fail(STATUS_BAD_PARAMETER, "parameter \"%s\" is %d, and input \"%s\" has shape %s",
                    call->op->parameters[parameter].name, given, call->op->inputs[0].name,
                    shape_text(shape).text);
    *dimension = op_checked_dimension(call, parameter);
    return STATUS_OK;
}

int op_checked_dimension(const Call *call, int parameter) {
    const int rank = call->inputs[0].shape.rank;
    return rank > 0 ? ((int)call->parameters[parameter] + rank) % rank : 0;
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
