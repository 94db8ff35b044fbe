// Which of a file's nodes reads which value.
#pragma once

#include "daemon/onnx/blueprint.h"

typedef struct {
    const OnnxNode *node;
    const OnnxRule *rule; // NULL if the op is not supported
    Wire *inputs;
    Wire *outputs;
} WiredNode;

// It borrows from the file.
typedef struct {
    WiredNode *nodes; // each after those whose outputs it reads
    size_t node_count;
    const OnnxPort **inputs; // without the initializers that an old file lists
    size_t input_count;      // their wires follow the initializers'
    Wire *outputs;
    size_t wire_count;
    Pool pool;
} Wiring;

// Fails for a name that is given twice or never, and for a cycle. Free it whatever the result.
Status wiring_create(const OnnxFile *file, Wiring *wiring);
void wiring_free(Wiring *wiring);
