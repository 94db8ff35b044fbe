// The Open Inference Protocol's request, with binary tensor data and our short forms. This is the
// grammar alone: what the names and parameters mean is the engine's business.
#pragma once

#include "protocol/tensor_json.h"

typedef enum {
    SOURCE_JSON,     // numbers in the request's text
    SOURCE_BINARY,   // bytes that follow the JSON, in the order of the inputs
    SOURCE_RESIDENT, // a tensor that the daemon holds
    SOURCE_SHARED,   // a range of a shared memory region
} InputSource;

enum { MAX_REQUEST_TENSORS = 65536 };

typedef struct {
    const char *region; // NULL: none
    size_t offset;
    size_t bytes;
} SharedRange;

typedef struct {
    const char *name;
    InputSource source;
    TensorJson tensor;
    size_t binary_size;
    const char *resident;
    SharedRange shared;
} RequestInput;

typedef struct {
    const char *name;
    bool binary;
    SharedRange shared;
} RequestOutput;

typedef struct {
    const char *output;
    const char *resident;
} RequestStore;

// Its strings belong to the document.
typedef struct {
    JsonDocument document;
    const char *id;
    RequestInput *inputs; // those bound by "input.X" too
    size_t input_count;
    RequestOutput *outputs;
    size_t output_count;
    RequestStore *stores;
    size_t store_count;
    bool binary_outputs; // for outputs that are not listed, or listed by name alone
    json_t *parameters;  // the model's own: those that the protocol does not use
} InferRequest;

// `text` ends in a NUL and outlives the request. Free the request whatever the result.
Status infer_request_parse(InferRequest *request, const char *text, size_t size);

// The request whose body is one input's bytes. It takes `query`, an object of strings. The input
// comes first, and has no name until the model gives it one.
Status infer_request_from_query(InferRequest *request, json_t *query, size_t body_size);

void infer_request_free(InferRequest *request);
