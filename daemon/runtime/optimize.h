// The passes between a graph's types and its layout, and when those for speed are worth running.
#pragma once

#include "daemon/runtime/plan.h"

// Below this, nothing is slow, and planning and compiling would take longer than they save.
enum { LEAST_OPTIMIZED_ELEMENTS = 1024 };

// Gives a model's nodes their precision.
Status plan_narrow(Plan *plan);
// Fuses what has gradient kernels of its own.
Status plan_optimize_before_gradients(Plan *plan);

// Replaces the plan's graph, and lists its recipes and its kernels. It compiles none.
Status plan_optimize(Plan *plan);
