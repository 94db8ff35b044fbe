// One tensor element to and from its JSON text.
#pragma once

#include "protocol/datatype.h"
#include "protocol/text.h"

// Reads the element that starts at `text` into `element`. Returns its end, or NULL if it is not a
// value of that type; element_refuse() then says why. The text must be followed by a NUL somewhere.
const char *element_parse(const char *text, const char *end, Datatype datatype, void *element);
Status element_refuse(const char *text, const char *end, Datatype datatype);

// Reads a string that is one element and nothing else.
Status element_parse_string(const char *string, Datatype datatype, void *element);

// Appends elements with commas between them. They need not be aligned.
void elements_print(Text *text, Datatype datatype, const void *elements, size_t count);
