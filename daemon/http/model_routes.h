#pragma once

#include "daemon/store/model.h"

// Each runs under the table's mutex. The metadata of the newest version, and its number alone.
void model_describe(Text *text, const char *name, const Model *model);
void model_describe_publication(Text *text, const char *name, const Model *model);
