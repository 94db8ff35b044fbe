#include "kernels/cpu/loops/stream.h"

#include "kernels/math/scalar.h"

#define NO_OFFSET SIZE_MAX

// How many of `count` elements from `first` lie along the last dimension, and so one stride apart.
static size_t run_length(const Shape *shape, size_t first, size_t count) {
    if (shape->rank == 1) return count;
    const size_t length = shape->dims[shape->rank - 1];
    return min_size(count, length - first % length);
}

static bool is_dense(const Operand *operand, const Shape *shape) {
    size_t stride = 1;
    for (int i = shape->rank - 1; i >= 0; stride *= shape->dims[i--])
        if (operand->strides[i] != stride) return false;
    return true;
}

static void fill_values(real *values, size_t count, real value) {
#pragma omp simd
    for (size_t i = 0; i < count; i++) values[i] = value;
}

void stream_open(Stream *stream, const Operand *operand, const Shape *shape) {
    stream->operand = operand;
    stream->shape = shape;
    stream->dense = operand->data && is_dense(operand, shape);
    stream->repeated = NO_OFFSET;
}

static size_t last_stride(const Stream *stream) {
    return stream->operand->strides[stream->shape->rank - 1];
}

static size_t offset_of(const Stream *stream, size_t index) {
    return stream->dense ? index : operand_offset(stream->operand, stream->shape, index);
}

// How many of `count` elements from `first` are neighbours in memory, or one element repeated.
static size_t stream_run(const Stream *stream, size_t first, size_t count) {
    if (stream->dense) return count;
    return last_stride(stream) > 1 ? 1 : run_length(stream->shape, first, count);
}

static const real *repeat(Stream *stream, size_t offset) {
    const Operand *operand = stream->operand;
    if (stream->repeated != offset)
        fill_values(stream->block.values, BLOCK,
                    (real)(operand->data ? load_double(operand->data, operand->datatype, offset)
                                         : operand->constant));
    stream->repeated = offset;
    return stream->block.values;
}

static const real *gather_runs(Stream *stream, size_t first, size_t count) {
    const Operand *operand = stream->operand;
    real *values = stream->block.values;
    for (size_t done = 0, run = 0; done < count; done += run) {
        const size_t offset = offset_of(stream, first + done);
        run = stream_run(stream, first + done, count - done);
        if (last_stride(stream) == 1)
            block_read(values + done, operand->data, operand->datatype, offset, run);
        else
            fill_values(values + done, run,
                        (real)load_double(operand->data, operand->datatype, offset));
    }
    block_pad(&stream->block, count);
    stream->repeated = NO_OFFSET;
    return values;
}

const real *stream_gather(Stream *stream, size_t first, size_t count) {
    const Operand *operand = stream->operand;
    if (!operand->data) return repeat(stream, 0);
    if (stream_run(stream, first, count) < count) return gather_runs(stream, first, count);
    const size_t offset = offset_of(stream, first);
    if (last_stride(stream) == 0) return repeat(stream, offset);
    return block_view(&stream->block, operand->data, operand->datatype, offset, count);
}

real *stream_target(Stream *stream, size_t first, size_t count) {
    const Operand *operand = stream->operand;
    if (!operand->data || stream_run(stream, first, count) < count) return stream->block.values;
    return block_target(&stream->block, operand->data, operand->datatype, offset_of(stream, first),
                        count);
}

void stream_scatter(const Stream *stream, size_t first, size_t count) {
    for (size_t done = 0, run = 0; done < count; done += run) {
        run = stream_run(stream, first + done, count - done);
        block_write(stream->block.values + done, stream->operand->data, stream->operand->datatype,
                    offset_of(stream, first + done), run);
    }
}
