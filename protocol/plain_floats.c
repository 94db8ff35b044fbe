// Signs and lengths vary at random, so no branch depends on them. Each stage of printing runs over
// a whole batch, since one number's stages wait on each other and would leave the processor idle.
#include "protocol/plain_floats.h"

#include "protocol/half.h"

#include <stdbool.h>

enum { BATCH = 32, DECIMALS = 10 };

static double nearest_integer(double x) {
    return (x + 0x1p52) - 0x1p52;
}

// The first ten decimals of the shortest text. Scaled so that floats lie 1 to 10 apart, which is
// exact in a double, the choice is between the nearest multiple of ten and the nearest integer.
static uint64_t shortest_decimals(float size) {
    static const double tens[] = {1, 1e1, 1e2, 1e3, 1e4, 1e5, 1e6, 1e7, 1e8, 1e9, 1e10};
    const uint32_t binary_places = 150 - (float_bits(size) >> 23);
    const uint32_t places = binary_places * 1233 / 4096 + 1;
    const double scaled = (size - (float)(int)size) * tens[places];
    const double shorter = nearest_integer(scaled * 0.1) * 10;
    const double half_steps = (double)((int64_t)2 << binary_places);
    const bool reads_back = fabs(shorter - scaled) * half_steps < tens[places];
    const double choices[] = {nearest_integer(scaled), shorter};
    return (uint64_t)(int64_t)(choices[reads_back] * tens[DECIMALS - places]);
}

// The eight digits of a number below 10^8, as bytes from 0 to 9 in the order of reading.
static inline uint64_t spread_digits(uint32_t number) {
    const uint64_t fours = number / 10000 | (uint64_t)(number % 10000) << 32;
    const uint64_t high_twos = (fours * 10486 >> 20) & 0x0000007F0000007F;
    const uint64_t twos = high_twos | (fours - high_twos * 100) << 16;
    const uint64_t tens = (twos * 103 >> 10) & 0x000F000F000F000F;
    return tens | (twos - tens * 10) << 8;
}

static void write_digits(char *text, uint64_t spread) {
    const uint64_t characters = spread | 0x3030303030303030;
    memcpy(text, &characters, sizeof characters);
}

// `head` is five digits of the whole part and two decimals, after a zero; `tail` the other eight.
static char *write_number(char *text, bool negative, uint64_t head, uint64_t tail) {
    const uint64_t units = (uint64_t)1 << 40;
    const int zeros = __builtin_ctzll(head | units) / 8;
    const uint64_t leading = head >> 48;
    *text = '-';
    text += negative;
    write_digits(text, head >> 8 * zeros);
    text += 6 - zeros;
    *text = '.';
    write_digits(text + 1, leading);
    write_digits(text + 3, tail);
    if (tail != 0) return text + 11 - __builtin_clzll(tail) / 8;
    return leading == 0 ? text : text + 2 + (leading > 9);
}

size_t plain_floats_print(char **text, const char *values, size_t count) {
    float numbers[BATCH];
    uint64_t heads[BATCH];
    uint64_t tails[BATCH];
    size_t length = 0;
    for (; length < count && length < BATCH; length++) {
        memcpy(&numbers[length], values + length * sizeof(float), sizeof(float));
        const float size = fabsf(numbers[length]);
        if (!(size >= 0.001F && size < 100000)) break;
        tails[length] = shortest_decimals(size);
    }
    for (size_t i = 0; i < length; i++) {
        const uint32_t leading = (uint32_t)(tails[i] / 100000000);
        heads[i] = spread_digits((uint32_t)fabsf(numbers[i]) * 100 + leading);
        tails[i] = spread_digits((uint32_t)(tails[i] % 100000000));
    }
    char *at = *text;
    for (size_t i = 0; i < length; i++) {
        at = write_number(at, numbers[i] < 0, heads[i], tails[i]);
        *at++ = ',';
    }
    *text = at;
    return length;
}

typedef struct {
    uint64_t value; // with zeros in the place of all from the first that is no digit
    unsigned length;
} EightDigits;

static inline EightDigits read_digits(const char *text) {
    uint64_t bytes = 0;
    memcpy(&bytes, text, sizeof bytes);
    bytes ^= 0x3030303030303030;
    const uint64_t others = ((bytes + 0x7676767676767676) | bytes) & 0x8080808080808080;
    const uint64_t kept = ((others & -others) >> 7) - 1;
    bytes &= kept;
    const uint64_t twos = (bytes * 10 + (bytes >> 8)) & 0x00FF00FF00FF00FF;
    const uint64_t fours = (twos * 100 + (twos >> 16)) & 0x0000FFFF0000FFFF;
    const unsigned length = (unsigned)__builtin_ctzll(others >> 7 | (uint64_t)1 << 63);
    return (EightDigits){(uint32_t)(fours * 10000 + (fours >> 32)), (length + 1) / 8};
}

// The double is within three places of the number, so it rounds as the number does unless it lies
// that near the middle between two floats.
static bool rounds_safely(double size) {
    const uint64_t middle = 1 << 28;
    uint64_t bits = 0;
    memcpy(&bits, &size, sizeof bits);
    return (bits - middle + 4) % (2 * middle) > 8;
}

const char *plain_float_parse(const char *text, const char *end, float *value) {
    enum { LOOKAHEAD = 24, LARGEST_WHOLE = 899 };
    if (end - text < LOOKAHEAD) return NULL;
    const bool negative = *text == '-';
    text += negative;
    uint64_t whole = (unsigned char)*text++ - (uint64_t)'0';
    if (whole > 9) return NULL;
    while (*text >= '0' && *text <= '9' && whole > 0 && whole <= LARGEST_WHOLE)
        whole = whole * 10 + (uint64_t)(*text++ - '0');
    if (*text++ != '.' || whole > LARGEST_WHOLE) return NULL;
    const EightDigits first = read_digits(text);
    const EightDigits second = read_digits(text + 8);
    const unsigned goes_on = first.length / 8;
    text += first.length + goes_on * second.length;
    if (first.length == 0 || (*text >= '0' && *text <= '9') || (*text | ' ') == 'e') return NULL;
    const uint64_t scaled = (whole * 100000000 + first.value) * 100000000 + goes_on * second.value;
    const double size = (double)(int64_t)scaled * 1e-16;
    *value = float_from_bits(float_bits((float)size) | (uint32_t)negative << 31);
    return rounds_safely(size) ? text : NULL;
}
