// The memory that models take.
#pragma once

#include "daemon/store/address_map.h"
#include "daemon/store/model.h"

// From each model's slot to the device memory that it adds to the tensors and the models before it.
// With the mutexes of both their tables. Free the map whatever the result.
Status models_measure(const Tenant *tenant, AddressMap *bytes);

size_t model_host_bytes(const Model *model);
