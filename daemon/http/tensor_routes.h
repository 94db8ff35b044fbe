// What the handlers of tensors share.
#pragma once

#include "daemon/http/conditions.h"
#include "daemon/http/routes.h"
#include "daemon/http/tensor_upload.h"

// Leaves the format alone if the query states none.
Status request_format(const Exchange *exchange, TensorFormat *format);
bool request_header_names_bytes(const Exchange *exchange, const char *header);

// {"name", "datatype", "shape", "bytes"}
void tensor_describe(Text *text, const char *name, const Contents *contents);
// {"tensors": [...]}
void tensors_describe(Text *text, const NamedTensor *tensors, size_t count);
// The reply to a write.
void reply_tensor_state(Reply *reply, const char *name, const TensorState *state);
