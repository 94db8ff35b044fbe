// Tensor data as JSON text: a number, or arrays of numbers nested to a shape. It is read straight
// from the request's bytes and never becomes a tree.
#pragma once

#include "protocol/shape.h"
#include "protocol/sink.h"

// Brackets within it are balanced, and a NUL follows somewhere after `end`.
typedef struct {
    const char *start;
    const char *end;
} JsonSpan;

// The shape that the nesting gives. Ragged arrays are refused.
Status json_array_measure(JsonSpan span, Shape *shape);

// Whether no element has a fraction or an exponent, or is a word.
bool json_array_is_integers(JsonSpan span);
// Whether some element is a number that no integer type reads, as 0.5 is and 2.0 is not.
bool json_array_has_fraction(JsonSpan span);
// Whether the first element is true or false.
bool json_array_is_booleans(JsonSpan span);

// Sends exactly `count` elements, the measured number, to the sink.
Status json_array_read(JsonSpan span, Datatype datatype, size_t count, Sink sink);

static inline bool json_is_space(char c) {
    return c == ' ' || c == '\n' || c == '\r' || c == '\t';
}

static inline const char *json_skip_space(const char *at) {
    while (json_is_space(*at)) at++;
    return at;
}
