#pragma once

#include "protocol/text.h"

void base64_append(Text *text, const void *bytes, size_t count);

// Whether `string` encodes exactly `count` bytes. Line breaks are skipped.
bool base64_decode(const char *string, void *bytes, size_t count);
