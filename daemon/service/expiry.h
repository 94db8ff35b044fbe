// Deletes the tensors whose ttl has passed.
#pragma once

#include "daemon/store/tenant.h"

void tensors_expire(Tenant *tenant);
