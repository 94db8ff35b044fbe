// The manifest is two lines of JSON: the format's version and a checksum, and then the state.
#pragma once

#include "protocol/text.h"

#include <jansson.h>
#include <stdint.h>

// Leaves room for the first line, which manifest_end() fills. That returns the checksum.
void manifest_begin(Text *text);
uint64_t manifest_end(Text *text);

// Checks the version and the checksum, and finds the state.
Status manifest_check(const Text *text, const char **state, uint64_t *checksum);

// A 64-bit value is written as a string of hexadecimal digits.
void manifest_print_word(Text *text, uint64_t word);
uint64_t manifest_word(const json_t *node);
