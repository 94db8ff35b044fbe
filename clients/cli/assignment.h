// Words of the form NAME=VALUE.
#pragma once

#include "protocol/text.h"

// Cuts a word in two, after those before it. Its name must differ from theirs.
Status split_assignment(char **words, size_t index, char **value);

bool is_json_text(const char *value);

// "a,b" as a JSON array, of strings or as it is written.
void append_list(Text *text, const char *list, bool quoted);
