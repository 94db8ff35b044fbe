#include "daemon/job/byte_runs.h"

Runs runs_within(const ValueType *whole, const Shape *part, size_t first) {
    Runs runs = {.runs = *part};
    size_t stride = datatype_size(whole->datatype);
    for (int d = part->rank - 1; d > 0; d--) {
        runs.strides[d] = stride;
        stride *= whole->shape.dims[d];
    }
    runs.strides[0] = stride;
    runs.start = first * stride;
    runs.end = runs.start + part->dims[0] * stride;
    int cut = part->rank - 1;
    while (cut > 0 && part->dims[cut] == whole->shape.dims[cut]) cut--;
    runs.runs.rank = cut;
    runs.bytes = part->dims[cut] * runs.strides[cut];
    runs.count = shape_count(&runs.runs);
    return runs;
}

size_t run_offset(const Runs *runs, size_t run) {
    size_t offset = runs->start;
    for (int d = runs->runs.rank - 1; d >= 0 && run > 0; d--) {
        offset += run % runs->runs.dims[d] * runs->strides[d];
        run /= runs->runs.dims[d];
    }
    return offset;
}
