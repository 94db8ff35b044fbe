#include "kernels/ops/arithmetic.h"

static Status fail_to_broadcast(const Call *call, int input, const Shape *so_far) {
    const Port *ports = call->op->inputs;
    const Shape *shape = &call->inputs[input].shape;
    if (input == 1)
        return fail(STATUS_SHAPE_MISMATCH,
                    "input \"%s\" has shape %s, and \"%s\" has %s: they do not broadcast",
                    ports[1].name, shape_text(shape).text, ports[0].name, shape_text(so_far).text);
    return fail(STATUS_SHAPE_MISMATCH,
                "input \"%s\" has shape %s, and those before it make %s: they do not broadcast",
                ports[input].name, shape_text(shape).text, shape_text(so_far).text);
}

Status broadcast_infer(Call *call, Datatype datatype) {
    Shape shape = call->inputs[0].shape;
    for (int i = 1; call->op->inputs[i].name; i++)
        if (tensor_is_present(&call->inputs[i]) &&
            !shape_broadcast(call->symbols, &shape, &call->inputs[i].shape))
            return fail_to_broadcast(call, i, &shape);
    return describe_output(call, datatype, &shape);
}

Elementwise broadcast_work(const Call *call, ElementKind kind) {
    const Tensor *y = call->outputs;
    Elementwise work = {kind, y->shape, map_operand(y, &y->shape)};
    for (int i = 0; call->op->inputs[i].name; i++)
        work.inputs[i] = map_operand(&call->inputs[i], &y->shape);
    return work;
}

Map broadcast_map(const Call *call) {
    Map map = op_map(call, call->op->forward_formula);
    map.shape = call->outputs[0].shape;
    for (int i = 0; call->op->inputs[i].name; i++)
        map.inputs[i] = map_operand(&call->inputs[i], &map.shape);
    map.outputs[0] = map_operand(call->outputs, &map.shape);
    return map;
}

Status arithmetic_infer(Call *call) {
    return broadcast_infer(call, call->inputs[0].datatype);
}

void arithmetic_forward(Lane *lane, const Call *call) {
    if (datatype_is_float(call->inputs[0].datatype)) {
        Map map = broadcast_map(call);
        map_launch(lane, &map);
    } else {
        Elementwise work = broadcast_work(call, (ElementKind)call->op->variant);
        elementwise_launch(lane, &work);
    }
}

Status predicate_infer(Call *call) {
    return broadcast_infer(call, DATATYPE_BOOL);
}

static void launch_predicate(Lane *lane, const Call *call, ElementKind kind) {
    Elementwise work = broadcast_work(call, kind);
    if (!call->op->inputs[1].name) work.inputs[1] = work.inputs[0];
    work.accepted = call->op->variant;
    elementwise_launch(lane, &work);
}

void comparison_forward(Lane *lane, const Call *call) {
    launch_predicate(lane, call, ELEMENT_COMPARE);
}

void logic_forward(Lane *lane, const Call *call) {
    launch_predicate(lane, call, ELEMENT_LOGIC);
}
