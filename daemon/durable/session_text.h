// A tenant's sessions, and what each owns, as JSON for a checkpoint.
#pragma once

#include "daemon/store/tenant.h"

#include <jansson.h>

// The member "sessions", after a comma.
void sessions_print(Text *text, Tenant *tenant);
// Once the tenant has its things. One that is missing is passed over.
Status session_restore(Tenant *tenant, json_t *record);
