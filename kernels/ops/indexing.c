#include "kernels/ops/indexing.h"

enum { TABLE, INDEX, SOURCE };
enum { DIM };

Indexing indexing_of(const Call *call, const Tensor *taken, bool selects) {
    return (Indexing){call->inputs[TABLE], call->inputs[INDEX], *taken,
                      op_checked_dimension(call, DIM), selects};
}

Status gathered_shape(const Call *call, Shape *shape) {
    const Shape *x = &call->inputs[TABLE].shape;
    const Shape *index = &call->inputs[INDEX].shape;
    int dimension = 0;
    TRY(op_dimension(call, DIM, &dimension));
    bool fits = index->rank == x->rank;
    for (int i = 0; fits && i < x->rank; i++)
        fits = i == dimension || !dim_is_known(index->dims[i]) || !dim_is_known(x->dims[i]) ||
               index->dims[i] <= x->dims[i];
    *shape = *index;
    if (fits) return STATUS_OK;
    return fail(STATUS_SHAPE_MISMATCH,
                "input \"index\" has shape %s, and \"x\" has %s: it needs the same rank, and may "
                "be longer only in dimension %d",
                shape_text(index).text, shape_text(x).text, dimension);
}

// As in PyTorch, a scalar index counts as a vector of one.
Status selected_shape(const Call *call, Shape *shape) {
    const Shape *x = &call->inputs[TABLE].shape;
    Shape index = call->inputs[INDEX].shape;
    int dimension = 0;
    TRY(op_dimension(call, DIM, &dimension));
    if (x->rank == 0) return fail(STATUS_SHAPE_MISMATCH, "input \"x\" must not be a scalar");
    if (index.rank == 0) index = shape_vector(1);
    *shape = shape_leading(x, dimension);
    for (int i = 0; i < index.rank; i++) TRY(shape_append_dim(shape, index.dims[i]));
    for (int i = dimension + 1; i < x->rank; i++) TRY(shape_append_dim(shape, x->dims[i]));
    return STATUS_OK;
}

static Tasks tasks_for(TaskKind kind, const Indexing *indexing) {
    const Axis axis = axis_of(&indexing->table.shape, indexing->dimension);
    return (Tasks){kind,
                   .other = indexing->index,
                   .dimension = indexing->dimension,
                   .axis = axis,
                   .index_axis =
                       indexing->selects
                           ? (Axis){axis.outer, tensor_count(&indexing->index), axis.inner}
                           : axis_of(&indexing->taken.shape, indexing->dimension),
                   .selects = indexing->selects};
}

void indexing_take(Lane *lane, const Indexing *indexing) {
    Tasks tasks = tasks_for(TASKS_GATHER, indexing);
    tasks.count = tensor_count(&indexing->taken);
    tasks.x = indexing->table;
    tasks.result = indexing->taken;
    lane->backend->tasks(lane, &tasks);
}

static void scatter(Lane *lane, TaskKind kind, const Indexing *indexing, const Tensor *result) {
    Tasks tasks = tasks_for(kind, indexing);
    const size_t lines = tasks.index_axis.outer * tasks.index_axis.inner;
    tasks.x = indexing->taken;
    tasks.result = *result;
    tasks.parts =
        parts_for(lane->backend, lines, min_size(tasks.index_axis.length, tasks.axis.length));
    tasks.count = tasks.index_axis.length > 0 ? lines * tasks.parts : 0;
    tasks.effort = tasks.index_axis.length;
    lane->backend->tasks(lane, &tasks);
}

void indexing_place(Lane *lane, const Indexing *indexing) {
    scatter(lane, TASKS_PLACE, indexing, &indexing->table);
}

// Floats are summed in double, since any number of them may meet in one element.
static bool is_summed_apart(const Tensor *table) {
    return datatype_is_float(table->datatype) && table->datatype != DATATYPE_FP64;
}

size_t indexing_add_scratch(const Tensor *table) {
    return is_summed_apart(table) ? tensor_count(table) * sizeof(double) : 0;
}

void indexing_add(Lane *lane, const Indexing *indexing, const Tensor *start, void *scratch) {
    const Tensor *table = &indexing->table;
    const Tensor sums =
        is_summed_apart(table) ? (Tensor){scratch, DATATYPE_FP64, table->shape} : *table;
    if (start)
        convert_tensor(lane, &sums, start);
    else
        zero_tensor(lane, &sums);
    scatter(lane, TASKS_SCATTER, indexing, &sums);
    if (is_summed_apart(table)) convert_tensor(lane, table, &sums);
}

Status taking_prepare(Call *call) {
    call->scratch_bytes = indexing_add_scratch(&call->gradients[TABLE]);
    return STATUS_OK;
}

void taking_forward(Lane *lane, const Call *call) {
    const Indexing indexing = indexing_of(call, call->outputs, call->op->variant);
    indexing_take(lane, &indexing);
}

void taking_backward(Lane *lane, const Call *call) {
    Indexing indexing = indexing_of(call, call->upstream, call->op->variant);
    indexing.table = call->gradients[TABLE];
    if (tensor_is_present(&indexing.table)) indexing_add(lane, &indexing, NULL, call->scratch);
}

Status check_source_shape(const Call *call, const Shape *taken) {
    const Shape *source = &call->inputs[SOURCE].shape;
    if (shapes_unify(call->symbols, source, taken)) return STATUS_OK;
    return fail(STATUS_SHAPE_MISMATCH, "input \"%s\" has shape %s, and \"index\" names %s of x",
                call->op->inputs[SOURCE].name, shape_text(source).text, shape_text(taken).text);
}
