// The manifest is two lines of JSON: the format's version and a checksum, and then the state.
#pragma once

#include "protocol/text.h"

#include <jansson.h>
#include <stdint.h>

// Leaves room for the first line, which manifest_end() fills.
void manifest_begin(Text *text);
void manifest_end(Text *text);

// Zero is none.
typedef struct {
    int format;
    uint64_t checksum;
    json_t *state;
} Manifest;

// STATUS_NOT_FOUND if it is not there.
Status manifest_read(int directory, const char *name, Manifest *manifest);

// A 64-bit value is written as a string of hexadecimal digits.
void manifest_print_word(Text *text, uint64_t word);
uint64_t manifest_word(const json_t *node);
