// Names that users choose, and the message for a name that we do not know.
#pragma once

#include "protocol/status.h"

#include <stdbool.h>
#include <stddef.h>

enum { MAX_NAME_BYTES = 255 };

// 1 to 255 bytes of UTF-8 without control characters.
Status name_check(const char *name);

// The length of the UTF-8 character at the start of a NUL-terminated string; 0 if it is malformed.
size_t utf8_character_length(const char *text);
// For a character that is well formed. These are U+0000 to U+001F, and U+007F to U+009F.
bool utf8_is_control(const char *character);

// "a, b, c", cut short if it grows too long for a message.
typedef struct {
    char text[600];
} NameList;

void name_list_add(NameList *list, const char *name);

#define fail_unknown(status, kind, name, known)                                                    \
    fail(status, "unknown %s \"%.255s\"; known: %s", kind, name,                                   \
         (known)->text[0] ? (known)->text : "none")
