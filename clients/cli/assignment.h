// Words of the form NAME=VALUE.
#pragma once

#include "protocol/text.h"

// Cuts the word in two.
Status split_assignment(char *word, char **value);

bool is_json_text(const char *value);

// "a,b" as a JSON array, of strings or as it is written.
void append_list(Text *text, const char *list, bool quoted);
