extern "C" {
#include "protocol/number_text.h"
}

#include <algorithm>
#include <charconv>
#include <cmath>
#include <type_traits>

#ifndef __cpp_lib_to_chars
#error "tensord needs gcc 11 or later, whose library converts floats to and from text"
#endif

namespace {

// from_chars reports overflow and underflow alike. They differ in the side of the decimal point
// on which the first significant digit falls.
bool is_below_one(const char *text, const char *end) {
    const char *exponent_at = std::find_if(text, end, [](char c) { return c == 'e' || c == 'E'; });
    const char *point = std::find(text, exponent_at, '.');
    const char *first = std::find_if(text, exponent_at, [](char c) { return c > '0'; });
    if (exponent_at == end) return first > point;
    const char *digits = exponent_at + (exponent_at[1] == '+' ? 2 : 1);
    int32_t exponent = 0;
    if (std::from_chars(digits, end, exponent).ec != std::errc()) return *digits == '-';
    return (point - first) + exponent < 0;
}

template <class Number>
const char *parse(const char *text, const char *end, Number *value) {
    const auto [stop, error] = std::from_chars(text, end, *value);
    if constexpr (std::is_floating_point_v<Number>) {
        if (error == std::errc::result_out_of_range && is_below_one(text, stop)) {
            *value = *text == '-' ? -Number(0) : Number(0);
            return stop;
        }
    }
    return error == std::errc() ? stop : nullptr;
}

template <class Number>
char *print(char *text, Number value) {
    // Many readers take digits alone for an integer, and refuse one that overflows 64 bits.
    if constexpr (std::is_floating_point_v<Number>) {
        if (std::abs(value) >= Number(0x1p63))
            return std::to_chars(text, text + MAX_NUMBER_TEXT, value, std::chars_format::scientific)
                .ptr;
    }
    return std::to_chars(text, text + MAX_NUMBER_TEXT, value).ptr;
}

} // namespace

const char *number_parse_float(const char *text, const char *end, float *value) {
    return parse(text, end, value);
}

const char *number_parse_double(const char *text, const char *end, double *value) {
    return parse(text, end, value);
}

const char *number_parse_int64(const char *text, const char *end, int64_t *value) {
    return parse(text, end, value);
}

const char *number_parse_uint64(const char *text, const char *end, uint64_t *value) {
    return parse(text, end, value);
}

char *number_print_float(char *text, float value) {
    return print(text, value);
}

char *number_print_double(char *text, double value) {
    return print(text, value);
}

char *number_print_int64(char *text, int64_t value) {
    return print(text, value);
}

char *number_print_uint64(char *text, uint64_t value) {
    return print(text, value);
}
