// Shapes, quoted strings and base64.
#include "protocol/base64.h"
#include "protocol/shape.h"
#include "tests/testing.h"

TEST(shapes_read_and_print) {
    static const char *const shapes[][2] = {
        {"", "[]"}, {"0", "[0]"}, {"2, 3", "[2,3]"}, {"70368744177664,1", "[70368744177664,1]"}};
    Shape shape;
    for (size_t i = 0; i < COUNT_OF(shapes); i++) {
        assert_ok(shape_parse(shapes[i][0], &shape));
        assert_string_equal(shape_text(&shape).text, shapes[i][1]);
    }
}

TEST(a_shape_cannot_overflow) {
    const char *texts[] = {"2,",
                           ",",
                           "1.5",
                           "-1",
                           "1,1,1,1,1,1,1,1,1",
                           "70368744177665",
                           "4294967296,4294967296",
                           "0,4294967296,4294967296",
                           "99999999999999999999"};
    Shape shape;
    for (size_t i = 0; i < COUNT_OF(texts); i++)
        if (shape_parse(texts[i], &shape) != STATUS_BAD_SHAPE)
            fail_test("%s was accepted", texts[i]);
}

TEST(any_bytes_quote_as_valid_json) {
    Text text = {0};
    text_append_quoted(&text, "a\"\\\n\x7Fé\xC2\x9B\xC2\xA3\xFF\xC3");
    assert_string_equal(text.data, "\"a\\\"\\\\\\u000a\\u007fé\\u009b£\\ufffd\\ufffd\"");
    text_free(&text);
}

TEST(base64_with_each_padding) {
    const char *encoded[] = {"+w==", "+/8=", "+/8A", "+/8AYQ=="};
    const unsigned char bytes[] = {0xFB, 0xFF, 0, 'a'};
    for (size_t count = 1; count <= sizeof bytes; count++) {
        Text text = {0};
        base64_append(&text, bytes, count);
        assert_string_equal(text.data, encoded[count - 1]);
        unsigned char decoded[sizeof bytes + 1];
        assert_false(base64_decode(text.data, decoded, count - 1));
        assert_false(base64_decode(text.data, decoded, count + 1));
        assert_true(base64_decode(text.data, decoded, count));
        assert_memory_equal(decoded, bytes, count);
        text_free(&text);
    }
}

TEST(base64_skips_line_breaks_and_nothing_else) {
    char decoded[3];
    assert_true(base64_decode("YW\r\nJj\n", decoded, 3));
    assert_memory_equal(decoded, "abc", 3);
    assert_false(base64_decode("YW*Jj", decoded, 3));
}

int main(void) {
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(shapes_read_and_print),
        cmocka_unit_test(a_shape_cannot_overflow),
        cmocka_unit_test(any_bytes_quote_as_valid_json),
        cmocka_unit_test(base64_with_each_padding),
        cmocka_unit_test(base64_skips_line_breaks_and_nothing_else),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
