// The Open Inference Protocol's request, with binary tensor data and our short forms. This is the
// grammar alone: what the names and parameters mean is the engine's business.
#pragma once

#include "protocol/tensor_json.h"

typedef enum {
    SOURCE_JSON,     // numbers in the request's text
    SOURCE_BINARY,   // bytes that follow the JSON, in the order of the inputs
    SOURCE_RESIDENT, // a tensor that the daemon holds
    SOURCE_SHARED,   // a range of a shared memory region
    SOURCE_DECLARED, // none yet: a stored program's input, whose shape is a pattern
} InputSource;

typedef enum {
    REQUEST_CALL,
    REQUEST_PROGRAM,    // it has "steps"
    REQUEST_DEFINITION, // a program to be stored, whose inputs are declared
} RequestKind;

enum { MAX_REQUEST_TENSORS = 65536, MAX_PROGRAM_STEPS = 4096, MAX_DECLARED_INPUTS = 1024 };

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

// Each object may be NULL.
typedef struct {
    const char *op;
    json_t *inputs;  // from port to a name, or to data
    json_t *outputs; // from port to a name
    json_t *parameters;
} RequestStep;

// Its strings belong to the document.
typedef struct {
    JsonDocument document;
    RequestKind kind;
    const char *id;
    RequestStep *steps;
    size_t step_count;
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
Status infer_request_parse(InferRequest *request, RequestKind kind, const char *text, size_t size,
                           Meter meter);

// The request whose body is one input's bytes. It takes `query`, an object of strings. The input
// comes first, and has no name, and perhaps no datatype, until the model gives it them.
Status infer_request_from_query(InferRequest *request, json_t *query, size_t body_size);

// Whether it has data or a tensor for that input.
bool infer_request_gives(const InferRequest *request, const char *name);

void infer_request_free(InferRequest *request);
