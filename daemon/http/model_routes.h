#pragma once

#include "daemon/http/exchange.h"
#include "daemon/store/model.h"

// Each runs under the table's mutex. The metadata of the newest version, and its number alone.
void model_describe(Text *text, const char *name, const Model *model);
void model_describe_publication(Text *text, const char *name, const Model *model);

// `is_onnx`: whether the query has format=onnx. Any other format is an error.
Status model_read_format(const Exchange *exchange, bool *is_onnx);
// Replies with the version that the request names, as an ONNX file.
Status model_export(Exchange *exchange);
