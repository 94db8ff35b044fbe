// The passes that make a plan cheaper to run, and when they are worth running.
#pragma once

#include "daemon/runtime/plan.h"

// Below this, nothing is slow, and planning and compiling would take longer than they save.
enum { LEAST_OPTIMIZED_ELEMENTS = 1024 };

// Replaces the plan's graph, and lists its kernels. It compiles none.
Status plan_optimize(Plan *plan);
