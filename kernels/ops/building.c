#include "kernels/ops/building.h"

void copy_tensor(Lane *lane, const Tensor *to, const Tensor *from) {
    if (tensor_is_present(to) && tensor_count(to) > 0)
        lane->backend->copy(lane, to->data, from->data, tensor_bytes(to));
}

void convert_tensor(Lane *lane, const Tensor *to, const Tensor *from) {
    if (to->datatype == from->datatype)
        copy_tensor(lane, to, from);
    else if (tensor_is_present(to))
        lane->backend->tasks(lane,
                             &(Tasks){TASKS_CONVERT, tensor_count(to), .x = *from, .result = *to});
}

void launch_copy(Lane *lane, const Call *call) {
    if (call->backward)
        convert_tensor(lane, &call->gradients[0], &call->upstream[0]);
    else
        convert_tensor(lane, &call->outputs[0], &call->inputs[0]);
}

Shape shape_without(const Shape *shape, int dimension) {
    Shape rest = {0};
    for (int i = 0; i < shape->rank; i++)
        if (i != dimension) rest.dims[rest.rank++] = shape->dims[i];
    return rest;
}

Status arithmetic_infer(Call *call) {
    TRY(op_check_same_shape(call, 1, 0));
    return op_infer_like_input(call);
}

void map_pair(Lane *lane, const Call *call, const Formula *formula, const Tensor *a,
              const Tensor *b, const Tensor *result) {
    if (!tensor_is_present(result)) return;
    Map map = op_map(call, formula);
    map.inputs[0] = map_operand(a, &map.shape);
    map.inputs[1] = map_operand(b, &map.shape);
    map.outputs[0] = map_operand(result, &map.shape);
    map_launch(lane, &map);
}

void arithmetic_launch(Lane *lane, const Call *call, const Formula *formula,
                       TaskKind for_integers) {
    const Tensor *in = call->inputs;
    if (datatype_is_float(in->datatype))
        map_pair(lane, call, formula, &in[0], &in[1], call->outputs);
    else
        lane->backend->tasks(lane, &(Tasks){for_integers, tensor_count(in), .x = in[0],
                                            .other = in[1], .result = call->outputs[0]});
}

size_t parts_for(const Backend *backend, size_t tasks, size_t most) {
    enum { ENOUGH_THREADS = 1 << 17 };
    size_t parts = 1;
    while (!backend->is_host && 2 * parts <= most && parts * tasks < ENOUGH_THREADS) parts *= 2;
    return parts;
}

// Gradients are summed in double, since any number of them may meet in one element.
Status indexing_prepare(Call *call) {
    if (tensor_is_present(&call->gradients[0]))
        call->scratch_bytes = tensor_count(&call->inputs[0]) * sizeof(double);
    return STATUS_OK;
}

static void scatter(Lane *lane, const Call *call, Tasks tasks) {
    static const double zero = 0;
    const size_t lines = tasks.index_axis.outer * tasks.index_axis.inner;
    tasks.kind = TASKS_SCATTER;
    tasks.x = call->upstream[0];
    tasks.result = (Tensor){call->scratch, DATATYPE_FP64, call->inputs[0].shape};
    tasks.parts =
        parts_for(lane->backend, lines, min_size(tasks.index_axis.length, tasks.axis.length));
    tasks.count = tasks.index_axis.length > 0 ? lines * tasks.parts : 0;
    tasks.effort = tasks.index_axis.length;
    lane->backend->fill(lane, &tasks.result, &zero);
    lane->backend->tasks(lane, &tasks);
    convert_tensor(lane, &call->gradients[0], &tasks.result);
}

void indexing_launch(Lane *lane, const Call *call, bool selects) {
    const int dimension = op_checked_dimension(call, 0);
    const Tasks tasks = {TASKS_GATHER,
                         tensor_count(&call->outputs[0]),
                         .x = call->inputs[0],
                         .other = call->inputs[1],
                         .result = call->outputs[0],
                         .dimension = dimension,
                         .axis = axis_of(&call->inputs[0].shape, dimension),
                         .index_axis = axis_of(&call->outputs[0].shape, dimension),
                         .selects = selects};
    if (!call->backward)
        lane->backend->tasks(lane, &tasks);
    else if (tensor_is_present(&call->gradients[0]))
        scatter(lane, call, tasks);
}
