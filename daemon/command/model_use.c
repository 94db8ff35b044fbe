#include "daemon/command/model_use.h"

#include <inttypes.h>
#include <stdio.h>
#include <stdlib.h>
#include <xxhash.h>

enum { HASH_SUFFIX_BYTES = 17, MOST_VERSION_DIGITS = 18 };

static size_t valid_prefix_bytes(const char *text, size_t most) {
    size_t at = 0;
    for (size_t step = 0; text[at]; at += step) {
        step = utf8_character_length(text + at);
        if (step == 0 || utf8_is_control(text + at) || at + step > most) break;
    }
    return at;
}

WeightName weight_name(const char *model, const char *initializer) {
    WeightName name;
    const int length = snprintf(name.text, sizeof name.text, "%s/%s", model, initializer);
    if (valid_prefix_bytes(name.text, MAX_NAME_BYTES) == (size_t)length) return name;
    const uint64_t hash =
        XXH3_64bits_withSeed(initializer, strlen(initializer), XXH3_64bits(model, strlen(model)));
    snprintf(name.text + valid_prefix_bytes(name.text, MAX_NAME_BYTES - HASH_SUFFIX_BYTES),
             HASH_SUFFIX_BYTES + 1, "~%016" PRIx64, hash);
    return name;
}

bool version_parse(const char *text, uint64_t *number) {
    const size_t digits = strspn(text, "0123456789");
    if (digits == 0 || digits > MOST_VERSION_DIGITS || text[digits] || text[0] == '0') return false;
    *number = strtoull(text, NULL, 10);
    return true;
}
