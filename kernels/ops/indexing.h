// Ops that read or write the places that indices name along one dimension.
#pragma once

#include "kernels/ops/building.h"

// `taken` holds the elements of `table` that `index` names.
typedef struct {
    Tensor table;
    Tensor index;
    Tensor taken;
    int dimension;
    bool selects; // each index names a whole slice; otherwise `index` is shaped as `taken`
    bool wraps;   // for indexing_take(): a negative index counts from the end
} Indexing;

// A parameter of `embedding` for that, which only a pass sets.
enum { WRAPS_INDICES = MAX_PARAMETERS - 1 };

// For an op whose inputs begin with the table and the index, and whose parameter 0 is `dim`.
Indexing indexing_of(const Call *call, const Tensor *taken, bool selects);

// Both check the index against the table, and give the shape of what is taken.
Status gathered_shape(const Call *call, Shape *shape);
Status selected_shape(const Call *call, Shape *shape);
// For an op whose third input is written to those places.
Status check_source_shape(const Call *call, const Shape *taken);

void indexing_take(Lane *lane, const Indexing *indexing);
// Where an index comes twice, the last one wins.
void indexing_place(Lane *lane, const Indexing *indexing);
// The table becomes `start` plus what was taken. NULL is zero, and the only start if it selects.
void indexing_add(Lane *lane, const Indexing *indexing, const Tensor *start, void *scratch);
// It does not look at `taken`.
size_t indexing_add_scratch(const Backend *backend, const Indexing *indexing);

// gather and index_select. A row's `variant` is whether it selects.
#define TAKING(op, text, selects, check)                                                           \
    ROW(op, .summary = (text), .inputs = {DATA_INPUT, {"index", PORT_INDEX}},                      \
        .outputs = {DATA_OUTPUT}, .parameters = {DIMENSION_PARAMETER(0)}, .infer = (check),        \
        .prepare = taking_prepare, .forward = taking_forward, .backward = taking_backward,         \
        .variant = (selects))

Status taking_prepare(Call *call);
void taking_forward(Lane *lane, const Call *call);
void taking_backward(Lane *lane, const Call *call);
