// An ONNX file as it was loaded, without its weights: all that its versions have in common. It is
// counted, and never changes once its function has been examined.
//
// An adapter's has a network of its own, and shares all else with one version of its base.
#pragma once

#include "daemon/command/function.h"
#include "daemon/store/frozen.h"

// A hash of the graph, the weights and the options, in hexadecimal.
typedef struct {
    char text[33];
} FileDigest;

typedef struct {
    FileDigest digest;
    Precision precision;
    bool runs_alone; // its calls are never joined
} FileTerms;

typedef struct ModelFile ModelFile;

struct ModelFile {
    atomic_size_t references;
    Tenant *tenant;
    size_t charged;
    FileTerms terms;
    Contents skeleton; // in a buffer, which the log and a checkpoint can keep like any other
    Network *network;
    Function *function;
    FrozenTensors *constants;

    // Of an adapter's.
    ModelFile *base;
    FrozenTensors *base_weights;
};

// All three take references of their own. Release the file whatever the result.
Status model_file_create(Tenant *tenant, const FileTerms *terms, const Contents *skeleton,
                         Network *network, ModelFile **file);
// The same, with the network that the skeleton describes.
Status model_file_read(Tenant *tenant, const FileTerms *terms, const Contents *skeleton,
                       ModelFile **file);
Status model_file_adapt(ModelFile *base, FrozenTensors *weights, const Adaptation *adaptation,
                        ModelFile **file);

// Appends its bytes.
Status model_file_read_skeleton(const ModelFile *file, Text *text);

// Both take NULL.
ModelFile *model_file_retain(ModelFile *file);
void model_file_release(ModelFile *file);

// In the tenant's cache, the group of the requests' functions that run any model.
#define MODEL_CALLERS_GROUP UINT64_MAX

// For a function that the store holds. The last to let go drops its plans. Both take NULL.
Function *stored_function_retain(Function *function);
void stored_function_release(Tenant *tenant, Function *function);

// A new buffer with these bytes of the host's.
Status contents_upload(Tenant *tenant, const ValueType *type, const void *bytes,
                       Contents *contents);
