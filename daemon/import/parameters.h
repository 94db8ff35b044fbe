// An op's parameter or an optimizer's setting, from and to JSON.
#pragma once

#include "daemon/graph/operator.h"
#include "protocol/json_document.h"
#include "protocol/text.h"

// An object of parameters, or NULL, and the document that holds its numbers.
typedef struct {
    const JsonDocument *document;
    json_t *object;
} Parameters;

typedef struct {
    Attribute items[MAX_PARAMETERS];
    size_t count;
} Attributes;

// The member "parameters", if there is one.
Status parameters_of(const json_t *owner, json_t **parameters);

// Equal attributes get equal bytes, so they can be a key.
Status attributes_read(Attributes *attributes, const Operator *op, Parameters given);

// An object that the former reads back.
void attributes_print(Text *text, const Operator *op, const Attribute *attributes, size_t count);

// `kind` is what to call it in an error.
Status parameter_read(const Parameter *parameter, const char *kind, const JsonDocument *document,
                      const json_t *node, double *value);
void parameter_print(Text *text, const Parameter *parameter, double value);
