// An op's parameter or an optimizer's setting, from and to JSON.
#pragma once

#include "kernels/op.h"
#include "protocol/json_document.h"
#include "protocol/text.h"

// An object of parameters, or NULL, and the document that holds its numbers.
typedef struct {
    const JsonDocument *document;
    json_t *object;
} Parameters;

Status parameters_read(Call *call, Parameters given);

// `kind` is what to call it in an error.
Status parameter_read(const Parameter *parameter, const char *kind, const JsonDocument *document,
                      const json_t *node, double *value);
void parameter_print(Text *text, const Parameter *parameter, double value);
