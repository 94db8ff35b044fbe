#include "protocol/name.h"

#include <stdbool.h>
#include <stdint.h>
#include <stdio.h>
#include <string.h>

size_t utf8_character_length(const char *text) {
    static const uint32_t smallest[] = {0, 0, 0x80, 0x800, 0x10000};
    const unsigned char *bytes = (const unsigned char *)text;
    if (bytes[0] < 0x80) return 1;
    if (bytes[0] < 0xC0 || bytes[0] > 0xF4) return 0;
    const size_t length = 2U + (bytes[0] >= 0xE0) + (bytes[0] >= 0xF0);
    uint32_t point = bytes[0] & (0x7FU >> length);
    for (size_t i = 1; i < length; i++) {
        if ((bytes[i] & 0xC0) != 0x80) return 0;
        point = point << 6 | (bytes[i] & 0x3FU);
    }
    const bool surrogate = point >= 0xD800 && point <= 0xDFFF;
    return point < smallest[length] || point > 0x10FFFF || surrogate ? 0 : length;
}

bool utf8_is_control(const char *character) {
    const unsigned char *bytes = (const unsigned char *)character;
    return bytes[0] < 0x20 || bytes[0] == 0x7F || (bytes[0] == 0xC2 && bytes[1] < 0xA0);
}

Status name_check(const char *name) {
    const size_t length = strlen(name);
    if (length == 0 || length > MAX_NAME_BYTES)
        return fail(STATUS_BAD_NAME, "a name has 1 to %d bytes, and this one has %zu",
                    MAX_NAME_BYTES, length);
    for (size_t at = 0, step = 0; at < length; at += step) {
        step = 1;
        if (name[at] >= ' ' && name[at] <= '~') continue;
        step = utf8_character_length(name + at);
        if (step == 0) return fail(STATUS_BAD_NAME, "the name is not UTF-8 at byte %zu", at);
        if (utf8_is_control(name + at))
            return fail(STATUS_BAD_NAME, "the name has a control character at byte %zu", at);
    }
    return STATUS_OK;
}

void name_list_add(NameList *list, const char *name) {
    static const char more[] = ", ...";
    const size_t used = strlen(list->text);
    if (used >= strlen(more) && strcmp(list->text + used - strlen(more), more) == 0) return;
    const bool fits = used + strlen(", ") + strlen(name) + sizeof more <= sizeof list->text;
    snprintf(list->text + used, sizeof list->text - used, "%s%s", used ? ", " : "",
             fits ? name : "...");
}
