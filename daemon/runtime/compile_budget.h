// A tenant's share of the compiler. It compiles one plan at a time, and over time for no more than
// a quarter of it, after a first two minutes.
#pragma once

#include "daemon/system/clock.h"
#include "kernels/jit/compiler.h"

#include <pthread.h>

// Zero is a fresh one.
typedef struct {
    pthread_mutex_t mutex;
    Nanoseconds paid_off; // when the time that it has used will have been made up for
} CompileBudget;

// STATUS_BUSY if it is spent.
Status compile_budget_check(const CompileBudget *budget, Nanoseconds now);
void compile_budget_spend(CompileBudget *budget, Nanoseconds start, Nanoseconds end);

// Makes the kernels ready. The caller holds no lock.
Status compile_within(CompileBudget *budget, const KernelSet *kernels);
