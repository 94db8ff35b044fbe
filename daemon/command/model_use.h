// How a function names the ONNX models that it runs.
#pragma once

#include "daemon/onnx/network.h"
#include "protocol/name.h"

enum { MAX_MODEL_STEPS = 256 };
// Of a model's versions.
enum { USUAL_KEEP = 3, MOST_KEPT = 1024 };

// In place of a version's number.
#define NEWEST_VERSION ((uint64_t)0)
#define WORKING_WEIGHTS UINT64_MAX

// One version of one model, which any number of steps may run. The network's tensors are inputs of
// the graph, from `first_input` on. Working weights are not among those: they are resident tensors.
typedef struct {
    const char *model; // NULL in the model's own function
    uint64_t version;
    const char *origin; // of the first step
    Network *network;
    size_t first_input;
} ModelUse;

static inline size_t model_use_first_tensor(const ModelUse *use) {
    return use->version == WORKING_WEIGHTS ? use->network->weight_count : 0;
}

// Gives a reference to the network that a version has now. Zero finds none.
typedef struct {
    Status (*find)(void *context, const char *model, uint64_t version, Network **network);
    void *context;
} NetworkFinder;

typedef struct {
    char text[MAX_NAME_BYTES + 1];
} WeightName;

// MODEL/INITIALIZER. If that is no valid name, as much of it as is, then "~" and a hash of it all.
WeightName weight_name(const char *model, const char *initializer);

// Takes digits alone, with no 0 before them.
bool version_parse(const char *text, uint64_t *number);
