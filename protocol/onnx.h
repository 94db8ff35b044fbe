// An ONNX file as plain structs. It says nothing of what the operators mean.
//
//     OnnxFile *file = NULL;
//     TRY(onnx_read(&(OnnxSource){{bytes, size}}, meter, &file));
//     ... file->nodes[0].op_type ...
//     onnx_free(file);
//
// Every string is NUL-terminated UTF-8, and empty if the file leaves it out.
#pragma once

#include "protocol/meter.h"
#include "protocol/shape.h"
#include "protocol/text.h"

// The first is that of all protocol buffers. The second is for nodes, initializers, and each other
// list of a model or its graph.
enum { MAX_ONNX_BYTES = INT32_MAX, MAX_ONNX_ITEMS = 1 << 20 };

// A type that we have not is DATATYPE_NONE, with its name in `foreign_type`, and has no data.
typedef struct {
    const char *name;
    Datatype datatype;
    const char *foreign_type;
    Shape shape;
    // Little-endian and not aligned, however the file held it. NULL in a skeleton's weight.
    const void *data;
    // Of an initializer, as far as PyTorch's exporters tell.
    const char *alias; // the parameter that it stands for, if it was renamed; or else NULL
    bool is_buffer;    // it follows from none of the module's parameters
} OnnxTensor;

typedef enum {
    ONNX_INT,
    ONNX_FLOAT,
    ONNX_STRING,
    ONNX_TENSOR,
    ONNX_INTS,
    ONNX_FLOATS,
    ONNX_OTHER, // a graph, a sparse tensor, a type, or a list of those or of strings or tensors
} OnnxAttributeKind;

typedef struct {
    const char *name;
    OnnxAttributeKind kind;
    const int64_t *ints; // one for ONNX_INT
    const float *floats; // one for ONNX_FLOAT
    size_t count;
    const char *string;
    OnnxTensor tensor;
} OnnxAttribute;

typedef struct {
    const char *name;
    const char *op_type;
    const char *domain;        // empty for ONNX's own
    const char *const *inputs; // an empty name is one that is left out
    size_t input_count;
    const char *const *outputs;
    size_t output_count;
    const OnnxAttribute *attributes;
    size_t attribute_count;
} OnnxNode;

// An input or an output of the graph.
typedef struct {
    const char *name;
    Datatype datatype;
    const char *foreign_type; // as a tensor's; also "sequence", "map" and "optional"
    bool has_shape;
    Shape shape;                     // FREE_DIMENSION where it gives no number
    const char *dim_names[MAX_RANK]; // of those
} OnnxPort;

typedef struct {
    int64_t opset; // of ONNX's own operators
    const OnnxNode *nodes;
    size_t node_count;
    const OnnxTensor *initializers;
    size_t initializer_count;
    const OnnxPort *inputs; // as the file lists them: an old one lists its initializers too
    size_t input_count;
    const OnnxPort *outputs;
    size_t output_count;
} OnnxFile;

typedef struct {
    const void *bytes;
    size_t size;
    const char *name; // of external data: its path from the model's folder
} OnnxBlob;

typedef struct {
    OnnxBlob model;
    const OnnxBlob *external; // all that there is: no path is ever opened
    size_t external_count;
    bool is_skeleton; // so a weight may lack its data
} OnnxSource;

// The file borrows the source's bytes. The meter is charged for what else it takes, until it is
// freed. Sparse initializers and calls of local functions are STATUS_UNSUPPORTED.
Status onnx_read(const OnnxSource *source, Meter meter, OnnxFile **file);
// Takes NULL.
void onnx_free(OnnxFile *file);

// Appends the *skeleton*: the whole file, with no external data, and without the data of the
// initializers for which `is_weight` is set.
Status onnx_write_skeleton(const OnnxFile *file, const bool *is_weight, Text *skeleton);

// For the numbers by which ONNX names types, as in Cast's `to`. NONE if we have not that type.
Datatype onnx_datatype(int64_t number);
const char *onnx_type_name(int64_t number);

// Calls `visit` with the path of each file of external data that the model names, once for each
// tensor. A path that is absolute or has ".." is refused. What is damaged is left to onnx_read().
Status onnx_visit_locations(OnnxBlob model, Status (*visit)(void *context, const char *path),
                            void *context);
