// What a network keeps of its file: the nodes, in an order in which they can run, with numbers in
// place of the values' names.
#pragma once

#include "daemon/onnx/network.h"
#include "daemon/onnx/rule.h"

enum { MAX_FILE_NODES = 100000 };

// A value of the file. The initializers come first, in the file's order.
typedef uint32_t Wire;
#define NO_WIRE UINT32_MAX

typedef struct {
    const OnnxRule *rule;
    const char *origin;
    const Wire *inputs; // NO_WIRE where one is left out
    size_t input_count;
    const Wire *outputs;
    size_t output_count;
    const OnnxAttribute *attributes;
    size_t attribute_count;
} BlueprintNode;

// A constant that is small enough to be one.
typedef struct {
    Wire wire;
    ValueType type;
    const void *data;
} BlueprintLiteral;

// A dimension of an input.
typedef struct {
    size_t input; // SIZE_MAX for none
    int axis;
} InputDim;

typedef struct {
    InputDim dims[MAX_RANK];
} DimSources;

typedef struct MatrixRead MatrixRead;

// A node's read of one of an adapter's targets.
typedef struct {
    const MatrixRead *read;
    size_t target;
} Correction;

typedef struct {
    Network network; // first, so that one's address is the other's
    Operator op;
    size_t references;
    Pool pool; // holds all the lists, but for those that an adapter's shares with its base's

    int64_t opset;
    size_t wire_count;
    BlueprintNode *nodes;
    size_t node_count;
    BlueprintLiteral *literals;
    size_t literal_count;
    Wire *inputs; // of the network's inputs, and then of its tensors
    Wire *outputs;
    DimSources *output_dims;       // by output: which free dimensions are those of inputs
    const Correction *corrections; // in the order of their reads' last nodes
    size_t correction_count;
} Blueprint;

// An array of the blueprint's, zeroed. NULL if the host is out of memory.
void *blueprint_allocate(Blueprint *blueprint, size_t count, size_t size);
