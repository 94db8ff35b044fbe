#pragma once

#include "daemon/store/tenant.h"

// Deletes the tensors whose ttl has passed, and logs how long the others have been unused.
void tensors_expire(Tenant *tenant, Nanoseconds uptime);
