#include "protocol/name.h"
#include "tests/testing.h"

#include <string.h>

TEST(any_printable_utf8_is_a_name) {
    const char *names[] = {"w", "a/b c", "..", "%00", "\"", "é", "重み", "\xF4\x8F\xBF\xBF"};
    for (size_t i = 0; i < COUNT_OF(names); i++) assert_ok(name_check(names[i]));
}

TEST(control_characters_and_malformed_utf8_are_refused) {
    const char *names[] = {
        "",         "a\nb",         "\x7F",         "\xC2\x85", "\x80",     "\xC3",
        "\xC0\xAF", "\xE0\x80\xAF", "\xED\xA0\x80", "\xFF",     "\xE2\x82", "\xF4\x90\x80\x80"};
    for (size_t i = 0; i < COUNT_OF(names); i++)
        if (name_check(names[i]) != STATUS_BAD_NAME) fail_test("name %zu was accepted", i);
}

TEST(a_name_has_at_most_255_bytes) {
    char name[MAX_NAME_BYTES + 2] = {0};
    memset(name, 'n', MAX_NAME_BYTES);
    assert_ok(name_check(name));
    name[MAX_NAME_BYTES] = 'n';
    assert_int_equal(name_check(name), STATUS_BAD_NAME);
}

TEST(a_long_list_of_names_is_cut_short) {
    NameList list = {0};
    name_list_add(&list, "a");
    name_list_add(&list, "b");
    assert_string_equal(list.text, "a, b");
    for (int i = 0; i < 1000; i++) name_list_add(&list, "parameter");
    assert_in_range(strlen(list.text), sizeof list.text / 2, sizeof list.text - 1);
}

int main(void) {
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(any_printable_utf8_is_a_name),
        cmocka_unit_test(control_characters_and_malformed_utf8_are_refused),
        cmocka_unit_test(a_name_has_at_most_255_bytes),
        cmocka_unit_test(a_long_list_of_names_is_cut_short),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
