// Whether calls of a stored program can be joined along dimension 0 of its declared inputs.
#pragma once

#include "daemon/graph/survey.h"
#include "daemon/job/binding.h"

// What its definition alone shows.
Status batchable_check_function(const Function *function);

// These take a binding whose specs are filled.

// That its rows are independent, where free lengths are symbols.
Status batchable_check_rows(const Binding *binding, Symbols *symbols);
// Gives the function its survey, unless it has one.
Status batchable_survey(const Binding *binding);
// The proof for a batch, whose request lists the declared inputs in order. `with_lengths` asks for
// the one that allows padding. Release the entry.
Status batchable_prove(const Binding *binding, bool with_lengths, CacheEntry **proof);
