// Unloading a model or a stored program, and letting it serve again.
#pragma once

#include "daemon/store/context.h"

Status model_set_serving(Context *context, const char *name, bool serves);
