// A network: an ONNX file that has been checked, without its weights. It never changes.
//
// A graph runs one as a single node. When that gets its types, the file's nodes are translated into
// ops, and whatever the file computes from shapes is worked out on the host. Where a length is a
// symbol, the node only gives its outputs the types that the file declares.
#pragma once

#include "daemon/graph/operator.h"
#include "protocol/onnx.h"

typedef struct {
    const char *name;
    ValueType type; // FREE_DIMENSION where a length may vary
} NetworkPort;

// What the node reads besides the inputs: a weight, or a constant too large for a literal.
// An adapter's has its base's weights too.
typedef struct {
    const char *name;
    ValueType type;
    const void *constant; // its data; NULL for a weight
    size_t initializer;   // of a weight: its place in the file
    const char *alias;    // the parameter that a renamed weight stands for; may be NULL
} NetworkTensor;

typedef struct Adaptation Adaptation;

typedef struct {
    const NetworkPort *inputs;
    size_t input_count;
    const NetworkPort *outputs;
    size_t output_count;
    const NetworkTensor *tensors; // the weights come first
    size_t tensor_count;
    size_t weight_count;
    Precision precision;
    // For a node whose inputs are `inputs` and then `tensors`, and whose outputs are `outputs`, of
    // which any may be NO_VALUE. The network must outlive the graph and its plans.
    const Operator *op;
    size_t bytes;                 // of host memory
    const Adaptation *adaptation; // NULL unless it is an adapter's
} Network;

// What the module that was exported calls it, as far as that is known.
static inline const char *parameter_name(const NetworkTensor *weight) {
    return weight->alias ? weight->alias : weight->name;
}

// Reads no weight's data, so a skeleton gives the same network. It borrows nothing from the file.
// STATUS_UNSUPPORTED lists every op, type and attribute that is in the way.
Status network_create(const OnnxFile *file, Precision precision, Network **network);
// Networks are counted. Both take NULL.
Network *network_retain(Network *network);
void network_release(Network *network);
