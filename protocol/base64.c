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

// Stops at the padding, or at a digit that there is no room for. Returns what is left.
static const char *decode(const char *string, unsigned char *to, size_t room, size_t *written) {
    unsigned char successors[UINT8_MAX + 1] = {0}; // of each digit's value
    for (size_t i = 0; digits[i]; i++)
        successors[(unsigned char)digits[i]] = (unsigned char)(i + 1);
    size_t count = 0;
    uint32_t bits = 0;
    for (int bit_count = 0;; string++) {
        const unsigned successor = successors[(unsigned char)*string];
        if (!successor && (*string == '\n' || *string == '\r')) continue;
        if (!successor || count == room) break;
        bits = (bits & 0xFF) << 6 | (successor - 1);
        bit_count += 6;
        if (bit_count < 8) continue;
        bit_count -= 8;
        to[count++] = (unsigned char)(bits >> bit_count);
    }
    *written = count;
    return string;
}

static bool is_padding(const char *string) {
    return string[strspn(string, "=\r\n")] == '\0';
}

bool base64_decode(const char *string, void *bytes, size_t count) {
    size_t written = 0;
    return is_padding(decode(string, bytes, count, &written)) && written == count;
}

bool base64_decode_in_place(char *string, size_t *count) {
    const bool is_valid = is_padding(decode(string, (unsigned char *)string, SIZE_MAX, count));
    string[*count] = '\0';
    return is_valid;
}
