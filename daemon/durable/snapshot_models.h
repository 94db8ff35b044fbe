// A tenant's models and stored programs, for a checkpoint. Each is an object with its terms, its
// program or its file, and "published": its versions, newest first. Those name their tensors by the
// items' keys, so a buffer is written once however many share it.
#pragma once

#include "daemon/durable/snapshot.h"

// The members "models", "adapters" and "programs", after a comma. The snapshot has the tenant's
// tensors. Adapters' files are listed once, in "adaptations", and named by their places there.
Status snapshot_take_models(Snapshot *snapshot, Tenant *tenant);
