#include "protocol/element.h"

#include "protocol/half.h"
#include "protocol/number_text.h"
#include "protocol/plain_floats.h"

// Tensors are little-endian on the wire, and so are the hosts that we build for.
_Static_assert(__BYTE_ORDER__ == __ORDER_LITTLE_ENDIAN__, "a little-endian host is required");

static bool is_digit(char c) {
    return c >= '0' && c <= '9';
}

static const char *skip_word(const char *text, const char *end, const char *word) {
    const size_t length = strlen(word);
    return (size_t)(end - text) >= length && memcmp(text, word, length) == 0 ? text + length : NULL;
}

// The library's parser also takes "01", "1." and "inf", which JSON does not.
static bool starts_json_number(const char *text) {
    text += *text == '-';
    if (!is_digit(text[0]) || (text[0] == '0' && is_digit(text[1]))) return false;
    while (is_digit(*text)) text++;
    return text[0] != '.' || is_digit(text[1]);
}

static const char *parse_non_finite(const char *text, const char *end, double *value) {
    static const struct {
        const char *word;
        double value;
    } words[] = {{"NaN", NAN}, {"Infinity", INFINITY}, {"-Infinity", -INFINITY}};
    const bool quoted = *text == '"';
    for (size_t i = 0; i < COUNT_OF(words); i++) {
        const char *stop = skip_word(text + quoted, end, words[i].word);
        if (!stop) continue;
        *value = words[i].value;
        return quoted ? skip_word(stop, end, "\"") : stop;
    }
    return NULL;
}

static const char *parse_double(const char *text, const char *end, double *value) {
    return starts_json_number(text) ? number_parse_double(text, end, value)
                                    : parse_non_finite(text, end, value);
}

static const char *parse_float(const char *text, const char *end, float *value) {
    const char *stop = plain_float_parse(text, end, value);
    if (stop) return stop;
    if (starts_json_number(text)) return number_parse_float(text, end, value);
    double wide = 0;
    stop = parse_non_finite(text, end, &wide);
    *value = (float)wide;
    return stop;
}

static const char *parse_half(const char *text, const char *end, Datatype datatype,
                              uint16_t *half) {
    double wide = 0;
    const char *stop = parse_double(text, end, &wide);
    const float value = float_rounded_to_odd(wide);
    *half = datatype == DATATYPE_FP16 ? fp16_from_float(value) : bf16_from_float(value);
    const float rounded = datatype == DATATYPE_FP16 ? fp16_to_float(*half) : bf16_to_float(*half);
    return isinf(rounded) && !isinf(wide) ? NULL : stop;
}

// Also takes whole numbers written as floats (2.0, 1E3), as far as a double holds them exactly.
static const char *parse_magnitude(const char *text, const char *end, uint64_t *magnitude) {
    const char *stop = number_parse_uint64(text, end, magnitude);
    if (!stop || (*stop != '.' && *stop != 'e' && *stop != 'E')) return stop;
    double value = 0;
    stop = number_parse_double(text, end, &value);
    if (value >= 0x1p53 || value != floor(value)) return NULL;
    *magnitude = (uint64_t)value;
    return stop;
}

static const char *parse_integer(const char *text, const char *end, Datatype datatype,
                                 void *element) {
    if (!starts_json_number(text)) return NULL;
    const bool negative = *text == '-';
    uint64_t magnitude = 0;
    const char *stop = parse_magnitude(text + negative, end, &magnitude);
    const size_t size = datatype_size(datatype);
    uint64_t limit = datatype == DATATYPE_BOOL ? 1 : UINT64_MAX >> (64 - 8 * size);
    if (datatype_is_signed_integer(datatype))
        limit = limit / 2 + negative;
    else if (negative)
        limit = 0;
    const uint64_t bits = negative ? 0 - magnitude : magnitude;
    memcpy(element, &bits, size);
    return magnitude <= limit ? stop : NULL;
}

static const char *parse_bool(const char *text, const char *end, uint8_t *value) {
    if (*text != 't' && *text != 'f') return parse_integer(text, end, DATATYPE_BOOL, value);
    *value = *text == 't';
    return skip_word(text, end, *value ? "true" : "false");
}

const char *element_parse(const char *text, const char *end, Datatype datatype, void *element) {
    if (text >= end) return NULL;
    switch (datatype) {
    case DATATYPE_FP32: return parse_float(text, end, element);
    case DATATYPE_FP64: return parse_double(text, end, element);
    case DATATYPE_FP16:
    case DATATYPE_BF16: return parse_half(text, end, datatype, element);
    case DATATYPE_BOOL: return parse_bool(text, end, element);
    default: return parse_integer(text, end, datatype, element);
    }
}

Status element_refuse(const char *text, const char *end, Datatype datatype) {
    enum { SHOWN = 40 };
    int length = 0;
    while (length < SHOWN && text + length < end && !strchr(",] \t\r\n", text[length])) length++;
    if (length == 0) return fail(STATUS_BAD_DATA, "a value is missing");
    if (starts_json_number(text) && strspn(text, "0123456789+-.eE") >= (size_t)length)
        return fail(STATUS_BAD_DATA, "%.*s does not fit %s", length, text, datatype_name(datatype));
    return fail(STATUS_BAD_DATA, "%.*s is not a valid %s", length, text, datatype_name(datatype));
}

Status element_parse_string(const char *string, Datatype datatype, void *element) {
    const char *end = string + strlen(string);
    if (element_parse(string, end, datatype, element) == end) return STATUS_OK;
    return fail(STATUS_BAD_DATA, "\"%.40s\" is not a valid %s", string, datatype_name(datatype));
}

static char *print_real(char *text, double value, bool single) {
    if (isnan(value)) return stpcpy(text, "\"NaN\"");
    if (isinf(value)) return stpcpy(text, value > 0 ? "\"Infinity\"" : "\"-Infinity\"");
    // Many readers take "-0" for the integer 0, and lose the sign.
    if (value == 0 && signbit(value)) return stpcpy(text, "-0.0");
    return single ? number_print_float(text, (float)value) : number_print_double(text, value);
}

static char *print_element(char *text, Datatype datatype, const char *element) {
    union {
        uint64_t bits;
        uint16_t half;
        float single;
        double wide;
    } value = {0};
    const size_t size = datatype_size(datatype);
    memcpy(&value, element, size);
    switch (datatype) {
    case DATATYPE_BOOL: return stpcpy(text, value.bits ? "true" : "false");
    case DATATYPE_FP16: return print_real(text, fp16_to_float(value.half), true);
    case DATATYPE_BF16: return print_real(text, bf16_to_float(value.half), true);
    case DATATYPE_FP32: return print_real(text, value.single, true);
    case DATATYPE_FP64: return print_real(text, value.wide, false);
    default: break;
    }
    if (!datatype_is_signed_integer(datatype)) return number_print_uint64(text, value.bits);
    const uint64_t sign = (uint64_t)1 << (8 * size - 1);
    return number_print_int64(text, (int64_t)((value.bits ^ sign) - sign));
}

void elements_print(Text *text, Datatype datatype, const void *elements, size_t count) {
    char *start = text_reserve(text, count * (MAX_NUMBER_TEXT + 1));
    if (!start) return;
    char *at = start;
    for (size_t i = 0, printed = 0; i < count; i += printed) {
        const char *element = (const char *)elements + i * datatype_size(datatype);
        printed = datatype == DATATYPE_FP32 ? plain_floats_print(&at, element, count - i) : 0;
        if (printed > 0) continue;
        at = print_element(at, datatype, element);
        *at++ = ',';
        printed = 1;
    }
    text_commit(text, (size_t)(at - start) - (count > 0));
}
