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

void zero_tensor(Lane *lane, const Tensor *to) {
    static const uint64_t zero = 0;
    if (tensor_is_present(to)) lane->backend->fill(lane, to, &zero);
}

void launch_copy(Lane *lane, const Call *call) {
    if (call->backward)
        convert_tensor(lane, &call->gradients[0], &call->upstream[0]);
    else
        convert_tensor(lane, &call->outputs[0], &call->inputs[0]);
}

void copy_strided(Lane *lane, const Shape *shape, Operand to, Operand from) {
    elementwise_launch(lane, &(Elementwise){ELEMENT_COPY, *shape, to, {from}});
}

Operand sliced_operand(const Tensor *tensor, int dimension, size_t start, size_t step) {
    Operand operand = map_operand(tensor, &tensor->shape);
    const size_t skipped = start * operand.strides[dimension];
    if (tensor_count(tensor) > 0)
        operand.data = (char *)operand.data + skipped * datatype_size(tensor->datatype);
    operand.strides[dimension] *= step;
    return operand;
}

void copy_permuted(Lane *lane, void *to, const Tensor *from, const int *order) {
    const Operand stored = map_operand(from, &from->shape);
    Operand source = stored;
    Tensor result = {to, from->datatype, from->shape};
    for (int i = 0; i < from->shape.rank; i++) {
        result.shape.dims[i] = from->shape.dims[order[i]];
        source.strides[i] = stored.strides[order[i]];
    }
    copy_strided(lane, &result.shape, map_operand(&result, &result.shape), source);
}

Shape shape_without(const Shape *shape, int dimension) {
    Shape rest = {0};
    for (int i = 0; i < shape->rank; i++)
        if (i != dimension) rest.dims[rest.rank++] = shape->dims[i];
    return rest;
}

Shape shape_leading(const Shape *shape, int rank) {
    Shape leading = *shape;
    leading.rank = rank > 0 ? rank : 0;
    return leading;
}

// Counted from the end. A missing one is 1.
static size_t trailing_dim(const Shape *shape, int from_end) {
    return from_end < shape->rank ? shape->dims[shape->rank - 1 - from_end] : 1;
}

bool shape_broadcast(Symbols *symbols, Shape *shape, const Shape *other) {
    Shape result = {shape->rank > other->rank ? shape->rank : other->rank};
    for (int i = 0; i < result.rank; i++)
        if (!dims_broadcast(symbols, trailing_dim(shape, i), trailing_dim(other, i),
                            &result.dims[result.rank - 1 - i]))
            return false;
    *shape = result;
    return true;
}

bool shape_expands_to(Symbols *symbols, const Shape *shape, const Shape *whole) {
    bool fits = shape->rank <= whole->rank;
    for (int i = 0; fits && i < shape->rank; i++)
        fits = dim_may_be_one(symbols, trailing_dim(shape, i)) ||
               dims_unify(symbols, trailing_dim(shape, i), trailing_dim(whole, i));
    return fits;
}

Status describe_output(Call *call, Datatype datatype, const Shape *shape) {
    call->outputs[0] = (Tensor){.datatype = datatype};
    for (int i = 0; i < shape->rank; i++)
        TRY(shape_append_dim(&call->outputs[0].shape, shape->dims[i]));
    return STATUS_OK;
}

double lowest_integer(Datatype datatype) {
    return datatype_is_signed_integer(datatype) ? -ldexp(1, 8 * (int)datatype_size(datatype) - 1)
                                                : 0;
}

double highest_integer(Datatype datatype) {
    const int bits = 8 * (int)datatype_size(datatype) - datatype_is_signed_integer(datatype);
    return floor(nextafter(ldexp(1, bits), 0));
}

size_t parts_for(const Backend *backend, size_t tasks, size_t most) {
    enum { ENOUGH_THREADS = 1 << 17 };
    size_t parts = 1;
    while (!backend->is_host && 2 * parts <= most && parts * tasks < ENOUGH_THREADS) parts *= 2;
    return parts;
}
