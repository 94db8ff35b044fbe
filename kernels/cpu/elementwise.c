#include "kernels/cpu/cpu.h"
#include "kernels/math/element_formulas.h"

#include <string.h>

typedef struct {
    const Elementwise *work;
    Split split;
} ElementJob;

SCALAR void apply_along(const Elementwise *work, ElementKind kind, Offsets at, size_t count) {
    const int last = work->shape.rank - 1;
    for (size_t i = 0; i < count; i++) {
        apply_element(work, kind, &at);
        at.output += work->output.strides[last];
        for (int k = 0; k < MAX_ELEMENT_INPUTS; k++) at.inputs[k] += work->inputs[k].strides[last];
    }
}

SCALAR void copy_along(const Elementwise *work, Offsets at, size_t count) {
    const int last = work->shape.rank - 1;
    const size_t size = datatype_size(work->output.datatype);
    if (work->output.strides[last] == 1 && work->inputs[0].strides[last] == 1)
        memcpy((char *)work->output.data + at.output * size,
               (const char *)work->inputs[0].data + at.inputs[0] * size, count * size);
    else
        apply_along(work, ELEMENT_COPY, at, count);
}

static void run_share(void *context, size_t share) {
    const ElementJob *job = context;
    // A copy whose address stays here, so that the compiler knows that no store changes it.
    const Elementwise work = *job->work;
    const size_t length = work.shape.dims[work.shape.rank - 1];
    const size_t end = task_end(&job->split, share);
    for (size_t first = task_start(&job->split, share), count = 0; first < end; first += count) {
        count = min_size(end - first, length - first % length);
        const Offsets at = offsets_of(&work, first);
        switch (work.kind) {
        case ELEMENT_COPY: copy_along(&work, at, count); break;
        case ELEMENT_SELECT: apply_along(&work, ELEMENT_SELECT, at, count); break;
        case ELEMENT_COMPARE: apply_along(&work, ELEMENT_COMPARE, at, count); break;
        default: apply_along(&work, work.kind, at, count);
        }
    }
}

void cpu_elementwise(Lane *lane, const Elementwise *work) {
    if (work->kind == ELEMENT_COPY && cpu_transpose(lane, work)) return;
    ElementJob job = {work, split_items(shape_count(&work->shape), 1)};
    cpu_run(lane, run_share, &job, &job.split);
}
