// Requests that are too large to write out.
#pragma once

#include "protocol/text.h"

// The pattern `count` times with commas between, and its number in place of each #.
void append_numbered(Text *text, const char *pattern, size_t count);
// Appends the character until the text has `size` bytes.
void pad(Text *text, char character, size_t size);

// A safetensors file of FP32 zeros, `length` in each tensor. A name is the prefix and a number.
Text zeros_file(const char *prefix, size_t count, size_t length);
// Uploads such a file.
void put_zeros(const char *prefix, size_t count, size_t length);

// ThreadSanitizer's search for deadlocks stops a daemon that holds over 64 locks, as a request for
// many tensors does. This turns that search off in the daemons that start later.
void allow_many_locks(void);
