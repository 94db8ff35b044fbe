// What the handlers of tensors share.
#pragma once

#include "daemon/engine/tensor_intake.h"
#include "daemon/engine/tensors.h"
#include "daemon/http/routes.h"

Condition request_condition(const Exchange *exchange);
// Leaves the format alone if the query states none.
Status request_format(const Exchange *exchange, TensorFormat *format);
bool request_header_names_bytes(const Exchange *exchange, const char *header);

// The reply to a write.
void reply_tensor_state(Exchange *exchange, const char *name, const TensorState *state);
