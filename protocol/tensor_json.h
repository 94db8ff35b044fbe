// A tensor as JSON describes it: a number, nested arrays, or {"datatype", "shape", "data"}.
#pragma once

#include "protocol/json_document.h"
#include "protocol/text.h"

typedef struct {
    Datatype datatype; // DATATYPE_NONE if not given
    bool has_shape;
    Shape shape;
    JsonSpan data; // start is NULL if not given
} TensorJson;

// Adds what `node` says to `tensor`, which may already hold a datatype and a shape that it must
// agree with. An object's other keys are the caller's to check.
Status tensor_json_parse(const JsonDocument *document, json_t *node, TensorJson *tensor);

// A list such as [2,-1], or the string "2,-1".
Status pattern_from_json(const JsonDocument *document, const json_t *node, Shape *pattern);

// Appends `"name":…,"datatype":…,"shape":[…]`, which every description of a tensor begins with.
void tensor_json_describe(Text *text, const char *name, Datatype datatype, const Shape *shape);
