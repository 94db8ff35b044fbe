// When memory runs out while jansson reads a string, it drops a character and goes on.
#pragma once

#include "protocol/meter.h"

#include <jansson.h>

// Gives jansson an allocator that lets json_parse() notice. That is for the whole process, so a
// program calls it, before any thread starts, and a library does not.
void json_watch_memory(void);

// Fails only for lack of memory, or as soon as the meter refuses a part of the tree.
// `*root` is NULL if the text is not JSON; `error` may be NULL.
Status json_parse(const char *text, size_t size, size_t flags, Meter meter, json_t **root,
                  json_error_t *error);
