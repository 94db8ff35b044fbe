// A gzip or deflate request body, inflated as it arrives.
#pragma once

#include "protocol/sink.h"

typedef struct Inflater Inflater;

// Leaves NULL if the encoding, which may be NULL, needs none.
Status inflater_open(const char *content_encoding, Inflater **inflater);
Status inflater_write(Inflater *inflater, const char *bytes, size_t count, Sink sink);
Status inflater_finish(const Inflater *inflater);
// Takes NULL.
void inflater_close(Inflater *inflater);
