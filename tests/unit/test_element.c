#include "protocol/element.h"
#include "protocol/half.h"
#include "tests/testing.h"

#include <stdio.h>
#include <stdlib.h>

static uint64_t parsed(const char *text, Datatype datatype) {
    uint64_t bits = 0;
    assert_ok(element_parse_string(text, datatype, &bits));
    return bits;
}

TEST(values_are_read_exactly) {
    static const struct {
        const char *text;
        Datatype datatype;
        uint64_t bits;
    } values[] = {
        {"true", DATATYPE_BOOL, 1},
        {"0", DATATYPE_BOOL, 0},
        {"-128", DATATYPE_INT8, 0x80},
        {"-0", DATATYPE_UINT8, 0},
        {"2.0", DATATYPE_INT16, 2},
        {"1E3", DATATYPE_INT32, 1000},
        {"9007199254740993", DATATYPE_INT64, 9007199254740993},
        {"18446744073709551615", DATATYPE_UINT64, UINT64_MAX},
        {"-0.0", DATATYPE_FP32, 0x80000000},
        {"1e-999", DATATYPE_FP32, 0},
        {"\"-Infinity\"", DATATYPE_FP32, 0xFF800000},
        {"5e-324", DATATYPE_FP64, 1},
        {"65519", DATATYPE_FP16, 0x7BFF},
        // Just over a tie, where rounding twice would go down.
        {"1.00000005960464477540", DATATYPE_FP32, 0x3F800001},
        {"1.000488281251", DATATYPE_FP16, 0x3C01},
        {"1.003906250001", DATATYPE_BF16, 0x3F81},
        {"1.00390625", DATATYPE_BF16, 0x3F80},
    };
    for (size_t i = 0; i < COUNT_OF(values); i++)
        assert_int_equal(parsed(values[i].text, values[i].datatype), values[i].bits);
}

TEST(what_is_not_json_or_does_not_fit_is_refused) {
    static const char *const texts[DATATYPE_END][12] = {
        [DATATYPE_BOOL] = {"2", "True", "tru", "-1"},
        [DATATYPE_UINT8] = {"256", "-1", "0.5", "NaN", "true"},
        [DATATYPE_INT8] = {"128", "-129"},
        [DATATYPE_INT64] = {"9223372036854775808", "9007199254740993.0", "1e999"},
        [DATATYPE_UINT64] = {"18446744073709551616"},
        [DATATYPE_FP16] = {"65520"},
        [DATATYPE_BF16] = {"3.4e38"},
        [DATATYPE_FP32] = {"", "01", "1.", ".5", "+1", "1e", "0x1", "inf", "\"NaN", "3.5e38",
                           "1,5"},
        [DATATYPE_FP64] = {"1e309", "null"},
    };
    uint64_t bits = 0;
    for (Datatype datatype = DATATYPE_BOOL; datatype < DATATYPE_END; datatype++)
        for (const char *const *text = texts[datatype]; *text; text++)
            if (element_parse_string(*text, datatype, &bits) != STATUS_BAD_DATA)
                fail_test("%s was taken for %s", *text, datatype_name(datatype));
}

TEST(printed_values_read_back_to_the_same_bits) {
    Text text = {0};
    for (Datatype datatype = DATATYPE_UINT8; datatype < DATATYPE_END; datatype++) {
        for (uint64_t i = 0; i < 65536; i++) {
            // An odd factor visits every value of the types of up to 16 bits.
            const uint64_t mask = UINT64_MAX >> (64 - 8 * datatype_size(datatype));
            const uint64_t bits = (i * 0x9E3779B97F4A7C15U) & mask;
            text.size = 0;
            elements_print(&text, datatype, &bits, 1);
            if (strcmp(text.data, "\"NaN\"") != 0)
                assert_int_equal(parsed(text.data, datatype), bits);
        }
    }
    text_free(&text);
}

TEST(floats_print_short) {
    Text text = {0};
    elements_print(&text, DATATYPE_FP32, (float[]){0.1F, 1, -0.0F, 1e30F, NAN, -INFINITY}, 6);
    assert_string_equal(text.data, "0.1,1,-0.0,1e+30,\"NaN\",\"-Infinity\"");
    text.size = 0;
    elements_print(&text, DATATYPE_FP64, &(double){0x1p64}, 1);
    assert_string_equal(text.data, "1.8446744073709552e+19");
    text_free(&text);
}

static float float_from(const char *text) {
    return float_from_bits((uint32_t)parsed(text, DATATYPE_FP32));
}

static int significant_digits(const char *text) {
    int digits = 0;
    for (text += strspn(text, "0."); *text; text++) digits += *text != '.';
    return digits;
}

TEST(everyday_floats_print_the_nearest_of_their_shortest_texts) {
    Text text = {0};
    for (uint32_t bits = float_bits(0.001F); bits < float_bits(100000); bits += 1021) {
        const float value = float_from_bits(bits % 64 == 0 ? (bits | 0x7FFFFF) + 1 : bits);
        if (value == truncf(value)) continue;
        text.size = 0;
        elements_print(&text, DATATYPE_FP32, &value, 1);
        char wanted[320];
        const int digits = significant_digits(text.data);
        snprintf(wanted, sizeof wanted, "%.*g", digits, value);
        assert_string_equal(text.data, wanted);
        assert_true(strtof(wanted, NULL) == value);
        snprintf(wanted, sizeof wanted, "%.*g", digits - 1, value);
        assert_true(digits == 1 || strtof(wanted, NULL) != value);
    }
    text_free(&text);
}

// Room after a number lets the fast reader take it.
static const char *read_in_array(const char *number, float *value) {
    static char text[128];
    snprintf(text, sizeof text, "%s,0.5,0.5,0.5,0.5,0.5,0.5]", number);
    return element_parse(text, text + strlen(text), DATATYPE_FP32, value);
}

TEST(everyday_floats_are_read_as_strtof_reads_them) {
    for (uint32_t bits = float_bits(1e-5F); bits < float_bits(2000); bits += 1021) {
        const double middle = ((double)float_from_bits(bits) + float_from_bits(bits + 1)) / 2;
        char number[64];
        snprintf(number, sizeof number, "%.*f", (int)(bits % 19), bits % 2 ? middle : -middle);
        float value = 0;
        assert_int_equal(*read_in_array(number, &value), ',');
        assert_int_equal(float_bits(value), float_bits(strtof(number, NULL)));
    }
    float value = 0;
    static const char *const refused[] = {"01.5", "1.", "-.5", "1.e5", "--1.5", "+1.5"};
    for (size_t i = 0; i < COUNT_OF(refused); i++) assert_null(read_in_array(refused[i], &value));
    assert_int_equal(*read_in_array("1.5E2", &value), ',');
    assert_true(value == 150);
}

TEST(floats_are_rounded_once) {
    assert_true(float_from("1.000000059604644775390625") == 1);
    assert_true(float_from("1.000000059604644775390626") == 1 + 0x1p-23F);
    assert_true(float_from("-1.000000178813934326171874") == -1 - 0x1p-23F);
}

TEST(fp16_rounds_ties_to_even) {
    for (uint16_t half = 0; half < 0x7BFF; half++) {
        const float tie = (fp16_to_float(half) + fp16_to_float(half + 1)) / 2;
        assert_int_equal(fp16_from_float(tie), half + half % 2);
        assert_int_equal(fp16_from_float(nextafterf(tie, 0)), half);
        assert_int_equal(fp16_from_float(nextafterf(tie, INFINITY)), half + 1);
    }
    assert_true(fp16_to_float(1) == 0x1p-24F);
    assert_true(isnan(bf16_to_float(bf16_from_float(float_from_bits(0x7F800001)))));
}

int main(void) {
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(values_are_read_exactly),
        cmocka_unit_test(what_is_not_json_or_does_not_fit_is_refused),
        cmocka_unit_test(printed_values_read_back_to_the_same_bits),
        cmocka_unit_test(floats_print_short),
        cmocka_unit_test(everyday_floats_print_the_nearest_of_their_shortest_texts),
        cmocka_unit_test(everyday_floats_are_read_as_strtof_reads_them),
        cmocka_unit_test(floats_are_rounded_once),
        cmocka_unit_test(fp16_rounds_ties_to_even),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
