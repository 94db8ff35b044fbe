// Prometheus's text format.
#pragma once

#include "protocol/name.h"
#include "protocol/text.h"

// Zero is none. There is room for two names, and a few words.
typedef struct {
    char text[4 * MAX_NAME_BYTES + 128];
} Labels;

// `value` is no longer than a name.
void labels_add(Labels *labels, const char *key, const char *value);
// What comes before a metric's samples. Names leave out the prefix "tensord_".
void print_family(Text *text, const char *name, const char *type, const char *help);
