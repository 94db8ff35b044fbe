// Protocol buffers' text format, as in Triton's config.pbtxt.
#pragma once

#include "protocol/meter.h"

#include <jansson.h>

// A message becomes an object, in which each field is the list of its values. Scalars are strings,
// with their escapes as they were written. `text` ends in a NUL. Free `*root` whatever the result.
Status text_format_parse(const char *text, size_t size, Meter meter, json_t **root);
