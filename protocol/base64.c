#include "protocol/base64.h"

#include "protocol/util.h"

#include <stdint.h>
#include <string.h>

static const char digits[] = "ABCDEFGHIJKLMNOPQRSTUVWXYZabcdefghijklmnopqrstuvwxyz0123456789+/";

void base64_append(Text *text, const void *bytes, size_t count) {
    const unsigned char *from = bytes;
    for (size_t start = 0; start < count; start += 3) {
        const size_t length = min_size(3, count - start);
        uint32_t bits = 0;
        for (size_t i = 0; i < length; i++) bits |= (uint32_t)from[start + i] << (16 - 8 * i);
        char group[] = "====";
        for (size_t i = 0; i <= length; i++) group[i] = digits[bits >> (18 - 6 * i) & 63];
        text_append_string(text, group);
    }
}

bool base64_decode(const char *string, void *bytes, size_t count) {
    unsigned char *to = bytes;
    size_t written = 0;
    uint32_t bits = 0;
    int bit_count = 0;
    for (; *string && *string != '='; string++) {
        if (*string == '\n' || *string == '\r') continue;
        const char *digit = strchr(digits, *string);
        if (!digit || written == count) return false;
        bits = (bits & 0xFF) << 6 | (uint32_t)(digit - digits);
        bit_count += 6;
        if (bit_count < 8) continue;
        bit_count -= 8;
        to[written++] = (unsigned char)(bits >> bit_count);
    }
    return written == count && string[strspn(string, "=\r\n")] == '\0';
}
