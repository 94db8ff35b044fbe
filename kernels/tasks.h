// Work on tensors of any type, as independent tasks that are written once for both back ends (see
// math/task_formulas.h). What is limited by arithmetic or is hot in training is a map instead.
#pragma once

#include "kernels/tensor.h"

enum { GATHERED_PACK_BYTES = 16 };

// Unless it says otherwise, each kind has a task for each element of `result`.
typedef enum {
    TASKS_CONVERT,
    TASKS_REPEAT, // `x` over and over
    TASKS_GATHER,
    // The same for whole slices. A task copies one of a slice's `parts`, which on a GPU is a pack.
    TASKS_GATHER_PARTS,
    // Adds `x` to `result`, which is FP64 or of integers, where a gather took it from. A task takes
    // one line of `x` along the dimension, and those indices that leave one remainder by `parts`.
    TASKS_SCATTER,
    TASKS_PLACE, // the same, but it replaces what is there
    // For each index, writes one of the positions that have it to that element of `result`, a
    // UINT32.
    TASKS_ELECT,
    // A task for each element of `x`, which is FP64. Unless it is 0, it goes where a gather took it
    // from.
    TASKS_PLACE_NONZERO,
    TASKS_FIND_PEAKS,   // the position of the largest of every `parts`-th element of a row
    TASKS_CHOOSE_PEAKS, // the best of those positions, which are `other`
} TaskKind;

typedef struct {
    TaskKind kind;
    size_t count;
    size_t effort; // roughly, the elements that each one visits
    Tensor x;
    Tensor other; // the second operand, or the indices
    Tensor result;
    int dimension;
    Axis axis;       // around that dimension, of the tensor that is indexed
    Axis index_axis; // and of the one that is gathered into
    bool selects;    // the indices are one vector for all lines
    bool wraps;      // a negative one counts from the end
    bool lowest;     // a peak is the smallest
    size_t parts;
} Tasks;

// Whether they convert between FP32 and a half type, for which each back end has a faster way.
static inline bool tasks_widen_or_narrow(const Tasks *tasks) {
    const Datatype from = tasks->x.datatype;
    const Datatype to = tasks->result.datatype;
    return tasks->kind == TASKS_CONVERT &&
           (from == DATATYPE_FP32 ? datatype_is_half(to)
                                  : datatype_is_half(from) && to == DATATYPE_FP32);
}
