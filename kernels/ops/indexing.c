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
    tasks.wraps = indexing->wraps;
    tasks.x = indexing->table;
    tasks.result = indexing->taken;
    const size_t slice_bytes = tasks.axis.inner * datatype_size(tasks.x.datatype);
    const uintptr_t bits = (uintptr_t)tasks.x.data | (uintptr_t)tasks.result.data | slice_bytes;
    const bool is_host = lane->backend->is_host;
    if (indexing->selects && slice_bytes >= GATHERED_PACK_BYTES &&
        (is_host || bits % GATHERED_PACK_BYTES == 0)) {
        tasks.kind = TASKS_GATHER_PARTS;
        tasks.parts = is_host ? 1 : slice_bytes / GATHERED_PACK_BYTES;
        tasks.count = tasks.count / tasks.axis.inner * tasks.parts;
        tasks.effort = tasks.axis.inner / tasks.parts;
    }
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

// With fewer indices than slices, only the slices that they name get sums.
static bool is_sparse(const Indexing *indexing) {
    const Tensor *table = &indexing->table;
    if (!indexing->selects || !is_summed_apart(table)) return false;
    const size_t slices = table->shape.dims[indexing->dimension];
    return tensor_count(&indexing->index) < min_size(slices, UINT32_MAX) &&
           tensor_bytes(table) / sizeof(uint32_t) >= slices;
}

static Shape sparse_sums_shape(const Indexing *indexing) {
    Shape shape = indexing->table.shape;
    shape.dims[indexing->dimension] = tensor_count(&indexing->index);
    return shape;
}

static size_t sparse_sums_bytes(const Indexing *indexing) {
    const Shape shape = sparse_sums_shape(indexing);
    return round_up(shape_bytes(&shape, DATATYPE_FP64), DEVICE_ALIGNMENT);
}

// The width of the table's rows if the back end can add whole ones, and otherwise 0.
static size_t summed_row_width(const Backend *backend, const Indexing *indexing) {
    if (!backend->row_sums || !indexing->selects || !is_summed_apart(&indexing->table)) return 0;
    const Axis axis = axis_of(&indexing->table.shape, indexing->dimension);
    const size_t count = tensor_count(&indexing->index);
    const bool fits = axis.outer == 1 && min_size(count, axis.length) > 0 &&
                      max_size(count, axis.length) < INT32_MAX;
    return fits ? axis.inner : 0;
}

size_t indexing_add_scratch(const Backend *backend, const Indexing *indexing) {
    const size_t width = summed_row_width(backend, indexing);
    if (width > 0) return backend->row_sums_scratch(tensor_count(&indexing->index), width);
    if (!is_summed_apart(&indexing->table)) return 0;
    if (!is_sparse(indexing)) return tensor_count(&indexing->table) * sizeof(double);
    return sparse_sums_bytes(indexing) + tensor_count(&indexing->index) * sizeof(uint32_t);
}

// Each position of the index has a slice of sums, and equal indices elect one of theirs to add to.
// They add in order whichever wins, so the bits do not depend on it. Until the table is written,
// its memory holds the winners.
static void add_sparsely(Lane *lane, const Indexing *indexing, void *scratch) {
    const Tensor *table = &indexing->table;
    const size_t count = tensor_count(&indexing->index);
    const Tensor sums = {scratch, DATATYPE_FP64, sparse_sums_shape(indexing)};
    const Tensor winners = {table->data, DATATYPE_UINT32,
                            shape_vector(table->shape.dims[indexing->dimension])};
    const Tensor slots = {(char *)scratch + sparse_sums_bytes(indexing), DATATYPE_UINT32,
                          shape_vector(count)};
    zero_tensor(lane, &sums);
    // A bad index leaves its slot alone, which must not then look like another fault.
    zero_tensor(lane, &slots);

    const Indexing lookup = {winners, indexing->index, slots, .selects = true};
    Tasks election = tasks_for(TASKS_ELECT, &lookup);
    election.count = count;
    election.result = winners;
    lane->backend->tasks(lane, &election);
    indexing_take(lane, &lookup);
    scatter(lane, TASKS_SCATTER,
            &(Indexing){sums, slots, indexing->taken, indexing->dimension, true}, &sums);

    zero_tensor(lane, table);
    Tasks placing = tasks_for(TASKS_PLACE_NONZERO, indexing);
    placing.count = tensor_count(&sums);
    placing.x = sums;
    placing.result = *table;
    lane->backend->tasks(lane, &placing);
}

static void add_densely(Lane *lane, const Indexing *indexing, const Tensor *start, void *scratch) {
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

void indexing_add(Lane *lane, const Indexing *indexing, const Tensor *start, void *scratch) {
    const size_t width = summed_row_width(lane->backend, indexing);
    if (width > 0) {
        zero_tensor(lane, &indexing->table);
        lane->backend->row_sums(
            lane, &(RowSums){indexing->index, indexing->taken, indexing->table, width, scratch});
    } else if (is_sparse(indexing)) {
        add_sparsely(lane, indexing, scratch);
    } else {
        add_densely(lane, indexing, start, scratch);
    }
}

Status taking_prepare(Call *call) {
    Indexing indexing = indexing_of(call, call->upstream, call->op->variant);
    indexing.table = call->gradients[TABLE];
    call->scratch_bytes = indexing_add_scratch(call->backend, &indexing);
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
