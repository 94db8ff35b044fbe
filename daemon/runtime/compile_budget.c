#include "daemon/runtime/compile_budget.h"

enum { REPAYMENT = 4 }; // seconds, for each one of compiling
#define MOST_OWED (120 * SECOND * (REPAYMENT - 1))

Status compile_budget_check(const CompileBudget *budget, Nanoseconds now) {
    if (budget->paid_off <= now + MOST_OWED) return STATUS_OK;
    return fail(STATUS_BUSY,
                "this tenant has compiled new formulas for too long; try again in %d s, or use "
                "formulas that it has run before",
                (int)((budget->paid_off - now - MOST_OWED) / SECOND) + 1);
}

void compile_budget_spend(CompileBudget *budget, Nanoseconds start, Nanoseconds end) {
    if (budget->paid_off < start) budget->paid_off = start;
    budget->paid_off += REPAYMENT * (end - start);
}

Status compile_within(CompileBudget *budget, const KernelSet *kernels) {
    pthread_mutex_lock(&budget->mutex);
    const Nanoseconds start = clock_now();
    Status status = kernel_set_is_ready(kernels) ? STATUS_OK : compile_budget_check(budget, start);
    if (status == STATUS_OK) status = kernel_set_make_ready(kernels);
    compile_budget_spend(budget, start, clock_now());
    pthread_mutex_unlock(&budget->mutex);
    return status;
}
