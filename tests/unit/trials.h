// One graph at a time, built with its data, and run with the passes for speed and without.
#pragma once

#include "daemon/graph/builder.h"
#include "tests/unit/device.h"
#include "tests/unit/graphs.h"

enum { MOST_TRIAL_INPUTS = 64 };

typedef struct {
    Graph graph;
    InputSpec specs[MOST_TRIAL_INPUTS];
    Tensor tensors[2 * MOST_TRIAL_INPUTS];
    Plan *plan; // of the last run
} Trial;

extern Trial made;
extern Builder *const b;

void clear(void);

ValueId given(Datatype datatype, Shape shape, double *values);
ValueId random_input(Datatype datatype, Shape shape);
// Each marks an input.
ValueId trained(ValueId id);
ValueId frozen(ValueId id);
ValueId number(double value);

// Returns the result, and then its gradients if any input is trained.
double **run_with(FusionPolicy policy, ValueId result);
// Returns the optimised plan's result, which is near the other's. 0 launches are any number.
double *check(ValueId result, size_t launches, double tolerance);
// How many the last plan has.
size_t nodes(const char *op);
