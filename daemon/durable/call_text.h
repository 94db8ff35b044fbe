// A call as JSON, for the log. Its function has a text of its own, which many calls share.
#pragma once

#include "daemon/store/entry.h"

#include <jansson.h>

// With a comma before it. NULL prints nothing.
void print_string_member(Text *text, const char *member, const char *string);

// Members for an entry's object. An input whose data came with the call is told as the request
// described it, since that settles the types of a program's numbers.
void call_print(Text *text, const Entry *entry);
// The strings stay the record's. Free the request whatever the result.
Status call_read(json_t *record, Invocation *call, Inference *request);

enum { OP_SOURCE = 1 };

// Equal for equal texts, and 0 if the call has no function, or is of a published version.
uint64_t source_id(const Invocation *call);
void source_print(Text *text, const Invocation *call);
// Destroy the function whatever the result.
Status source_read(const char *text, NetworkFinder finder, Function **function);
