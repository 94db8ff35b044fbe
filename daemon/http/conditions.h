// A tensor's version as an ETag, and the headers that ask about it.
#pragma once

#include "daemon/http/exchange.h"
#include "daemon/service/tensors.h"

typedef struct {
    char text[40];
} ETag;

ETag etag_of(Version version);

// If-Match and If-None-Match.
Condition write_condition(const Exchange *exchange);
// If-Match alone: for a read, the other asks for a 304.
Condition read_condition(const Exchange *exchange);
bool is_not_modified(const Exchange *exchange, Version version);
