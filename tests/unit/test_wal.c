// A record's body may be written before its place in the log is certain.
#include "daemon/durable/wal_reader.h"
#include "tests/testing.h"

#include <fcntl.h>
#include <signal.h>
#include <string.h>
#include <sys/resource.h>
#include <unistd.h>

enum { BODY_BYTES = 40000 };

static Text record_of(char letter) {
    Text record = {0};
    record_begin(&record);
    for (int i = 0; i < BODY_BYTES; i++) text_append(&record, &letter, 1);
    assert_ok(record_end(&record));
    return record;
}

static Text reserved_record(Wal *wal, char letter) {
    Text record = record_of(letter);
    assert_ok(wal_reserve(wal, &record));
    return record;
}

static void commit(Wal *wal, Text *record) {
    uint64_t end = 0;
    assert_ok(wal_append(wal, record, (Appending){1, .is_reserved = true}, &end));
    assert_ok(wal_sync(wal, end));
    text_free(record);
}

static void cancel(Wal *wal, Text *record) {
    wal_cancel(wal, record);
    text_free(record);
}

static void write_early_in_vain(Wal *wal, char letter) {
    Text record = reserved_record(wal, letter);
    wal_write_early(wal, &record);
    cancel(wal, &record);
}

// The disk takes the header and half of the body.
static void fail_to_append(Wal *wal, char letter) {
    Text record = record_of(letter);
    struct rlimit usual;
    uint64_t end = 0;
    assert_int_equal(getrlimit(RLIMIT_FSIZE, &usual), 0);
    assert_int_equal(setrlimit(RLIMIT_FSIZE, &(struct rlimit){BODY_BYTES / 2, usual.rlim_max}), 0);
    const Status status = wal_append(wal, &record, (Appending){1}, &end);
    assert_int_equal(setrlimit(RLIMIT_FSIZE, &usual), 0);
    assert_int_not_equal(status, STATUS_OK);
    text_free(&record);
}

static Status note_letter(void *letters, const WalRecord *record) {
    text_append(letters, record->body, 1);
    return STATUS_OK;
}

static void write_records(Wal *wal) {
    Text first = reserved_record(wal, 'a');
    wal_write_early(wal, &first);
    commit(wal, &first);

    // The second takes the place that the first was written to.
    first = reserved_record(wal, 'c');
    Text second = reserved_record(wal, 'b');
    wal_write_early(wal, &first);
    wal_write_early(wal, &second);
    commit(wal, &second);
    commit(wal, &first);

    write_early_in_vain(wal, 'x');
    first = reserved_record(wal, 'd');
    commit(wal, &first);

    first = reserved_record(wal, 'e');
    wal_write_early(wal, &first);
    assert_ok(wal_rotate(wal));
    commit(wal, &first);

    write_early_in_vain(wal, 'y');
}

static void fail_over_the_same_body(Wal *wal) {
    write_early_in_vain(wal, 'x');
    fail_to_append(wal, 'x');
}

static void fail_before_the_same_body(Wal *wal) {
    write_early_in_vain(wal, 'y'); // which makes the room
    fail_to_append(wal, 'x');
    write_early_in_vain(wal, 'x');
}

static void expect_letters(void (*use)(Wal *wal), const char *expected) {
    char folder[] = "/tmp/tensord-wal-XXXXXX";
    assert_non_null(mkdtemp(folder));
    const int directory = open(folder, O_RDONLY | O_DIRECTORY | O_CLOEXEC);
    Wal wal;
    wal_init(&wal);
    assert_ok(wal_open(&wal, directory, &(WalExtent){0}));
    use(&wal);
    wal_close(&wal);

    WalReader reader;
    Text letters = {0};
    assert_ok(wal_reader_open(&reader, directory, 0));
    assert_ok(wal_read(&reader, &(Damage){0}, note_letter, &letters));
    assert_int_equal(letters.size, strlen(expected));
    assert_memory_equal(letters.data, expected, letters.size);
    for (size_t i = 0; i < reader.count; i++)
        file_remove(directory, file_name(reader.segments[i]).text);
    wal_reader_close(&reader);
    text_free(&letters);
    close(directory);
    rmdir(folder);
}

TEST(only_what_is_appended_is_read_and_all_of_that) {
    expect_letters(write_records, "abcde");
}

TEST(an_early_body_does_not_complete_a_record_that_failed) {
    expect_letters(fail_over_the_same_body, "");
    expect_letters(fail_before_the_same_body, "");
}

int main(void) {
    signal(SIGXFSZ, SIG_IGN);
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(only_what_is_appended_is_read_and_all_of_that),
        cmocka_unit_test(an_early_body_does_not_complete_a_record_that_failed),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
