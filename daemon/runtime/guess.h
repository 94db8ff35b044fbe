// What work will cost, from its sizes alone. It serves until the work has been measured, and errs
// on the long side.
#pragma once

#include "daemon/runtime/plan.h"

// In nanoseconds.
typedef struct {
    double time;
    double full_time; // the same, times the part of the device that it fills
} Guess;

Guess guess_node(const Graph *graph, const Node *node, const Backend *backend);
// For an optimizer's step.
Guess guess_update(size_t elements, const Backend *backend);
void guess_set_cost(Guess guess, Cost *cost);
void plan_guess_cost(Plan *plan);
