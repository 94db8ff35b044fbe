// Everyday FP32 values to and from text: the same results as number_text.h gives, only faster.
#pragma once

#include <stddef.h>

// Prints some of the values, each followed by a comma, and advances `text`, which has
// MAX_NUMBER_TEXT bytes for each. Returns how many: 0 unless the first
// is from 0.001 up to 100000 in size.
size_t plain_floats_print(char **text, const char *values, size_t count);

// Reads a JSON number that has a few digits on each side of a point, and returns where it stopped.
// NULL for anything else, valid or not.
const char *plain_float_parse(const char *text, const char *end, float *value);
