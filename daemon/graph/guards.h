// What a padded batch checks while it runs, since no proof can.
//
// Padding is hidden by multiplying it by zero, or by adding a large negative number. Neither hides
// NaN or an infinity, which any weight may produce there. That turns results into NaN, so the run
// looks for it, and fails if it finds any: its members then run apart.
#pragma once

#include "daemon/graph/operator.h"

typedef struct {
    ValueId value;
    double limit; // of its elements' sizes; infinity only rules out NaN
} Guard;

// Emits nodes that record a fault unless the guard holds. `witness` has to be kept.
Status emit_guard(Graph *graph, Guard guard, ValueId *witness);

// Exporters follow a softmax with where(isnan(p), 0, p), which would hide that NaN. This puts p in
// the place of each such result, and marks those in `is_exposed`, by value, unless that is NULL.
Status graph_expose_nans(Graph *graph, bool *is_exposed);
