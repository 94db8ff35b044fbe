// The Open Inference Protocol's request, with binary tensor data and our short forms.
#pragma once

#include "daemon/command/function.h"
#include "daemon/import/parameters.h"

typedef enum {
    REQUEST_CALL,
    REQUEST_PROGRAM,    // it has "steps"
    REQUEST_DEFINITION, // a program to be stored, whose inputs are declared
} RequestKind;

// Its strings belong to the document. Zero is an empty one.
typedef struct {
    JsonDocument document;
    RequestKind kind;
    const char *id;
    Inference inference; // its options are read last, since they depend on what is called
    const json_t *steps;
    json_t *parameters; // the model's own: those that the protocol does not use
} InferRequest;

// `text` ends in a NUL and outlives the request. `known_steps` is empty, or the text of "steps" if
// that need not be read. Free the request whatever the result.
Status infer_request_parse(InferRequest *request, RequestKind kind, JsonSpan text,
                           JsonSpan known_steps, Meter meter);

// The request whose body is one input's bytes. It takes `query`, an object of strings. The input
// comes first, and has no name, and perhaps no datatype, until the next function gives it them.
Status infer_request_from_query(InferRequest *request, json_t *query, size_t body_size);
Status infer_request_name_raw_input(InferRequest *request, const Function *function);

// Reads the parameters as those of a program.
Status infer_request_read_options(InferRequest *request, const Function *function);

// A program to be stored: its steps, and its defaults. If the steps are refused, the function has
// the defaults and the batching all the same. Destroy it whatever the result.
Status definition_import(JsonSpan text, Meter meter, NetworkFinder finder, Function **function);

void infer_request_free(InferRequest *request);

static inline Parameters infer_request_parameters(const InferRequest *request) {
    return (Parameters){&request->document, request->parameters};
}
