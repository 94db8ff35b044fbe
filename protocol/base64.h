#pragma once

#include "protocol/text.h"

void base64_append(Text *text, const void *bytes, size_t count);

// Whether `string` encodes exactly `count` bytes. Line breaks are skipped.
bool base64_decode(const char *string, void *bytes, size_t count);
// The same for any count. A NUL follows the bytes.
bool base64_decode_in_place(char *string, size_t *count);
