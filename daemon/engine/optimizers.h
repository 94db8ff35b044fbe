// What can be done to an optimizer, but for a step, which is a program. Each call that takes
// `reply` appends the optimizer's description.
#pragma once

#include "daemon/store/optimizer.h"
#include "protocol/json_document.h"

Status optimizer_create(Tenant *tenant, const char *name, JsonDocument *document, Text *reply);
Status optimizer_change(Tenant *tenant, const char *name, JsonDocument *document, Text *reply);
Status optimizer_reset(Tenant *tenant, const char *name, Text *reply);
Status optimizer_delete(Tenant *tenant, const char *name);

// Answers once it has reached the step, or the time is up.
Status optimizer_describe(Tenant *tenant, const char *name, const StepWait *wait, Text *reply);
Status optimizers_list(Tenant *tenant, Text *text);
