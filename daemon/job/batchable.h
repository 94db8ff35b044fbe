// Whether calls of a stored program can be joined along dimension 0 of its declared inputs.
#pragma once

#include "daemon/job/binding.h"

// What its definition alone shows.
Status batchable_check_function(const Function *function);
// That its rows are independent, with the types in the binding's specs. `symbols` may be NULL.
Status batchable_check_rows(const Binding *binding, Symbols *symbols);
