#pragma once

#include "daemon/command/gradient_table.h"
#include "daemon/graph/pool.h"
#include "protocol/json_document.h"

#define GRADIENT_TABLE_KEY "gradients"

// Its arrays are the pool's, and its strings the document's.
Status gradient_table_import(GradientTable *table, JsonDocument *document, json_t *node,
                             Pool *pool);
