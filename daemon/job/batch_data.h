// Moves the members' data into their batch, and its results back. The leader holds them meanwhile.
#pragma once

#include "daemon/job/batch.h"

Status batch_join_inputs(Batch *batch, const BatchedCall *leader);
// Gives each its part of the outputs, and sets its outcome.
Status batch_share_results(const Batch *batch, const BatchedCall *leader);
