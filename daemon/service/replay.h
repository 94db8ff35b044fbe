// Does again what the log says was done, through the commands that first did it.
#pragma once

#include "daemon/durable/recovery.h"
#include "daemon/job/job.h"
#include "daemon/service/tensors.h"

// What a command left, as far as its reply told. Which of them is set follows from the entry.
typedef struct {
    const Entry *entry;
    const TensorState *tensor;
    const Slot *optimizer;
    const Model *model;
    const Job *job;
    size_t deleted; // tensors
} Aftermath;

// Writes the reply as a receipt keeps it, or nothing if it cannot be kept.
typedef void ReplyPacker(const Aftermath *aftermath, Text *kept);

// The packer outlives the replayer.
Replayer replayer_with(ReplyPacker *const *packer);
