#pragma once

#include "daemon/command/gradient_table.h"
#include "daemon/command/inference.h"
#include "daemon/store/context.h"

// Adds an input for each gradient in the table, with the name, type and shape of its parameter in
// the request's optimizer. The job checks them like any others. The names are the pool's.
Status gradient_table_expand(const Context *context, const GradientTable *table, Meter meter,
                             Pool *pool, Inference *request);
