// Numbers to and from text, exactly and whatever the locale.
#pragma once

#include <stddef.h>
#include <stdint.h>

enum { MAX_NUMBER_TEXT = 32 };

// Each reads a prefix of [text, end) and returns where it stopped, or NULL if there is no number
// or it does not fit. A float too small for its type rounds to zero.
const char *number_parse_float(const char *text, const char *end, float *value);
const char *number_parse_double(const char *text, const char *end, double *value);
const char *number_parse_int64(const char *text, const char *end, int64_t *value);
const char *number_parse_uint64(const char *text, const char *end, uint64_t *value);

// Each writes the shortest text that reads back to the same bits, and returns its end.
char *number_print_float(char *text, float value);
char *number_print_double(char *text, double value);
char *number_print_int64(char *text, int64_t value);
char *number_print_uint64(char *text, uint64_t value);
