// A record's body may be written before its place in the log is certain.
#include "daemon/durable/wal_reader.h"
#include "tests/testing.h"

#include <fcntl.h>
#include <string.h>
#include <unistd.h>

enum { BODY_BYTES = 40000 };

static Text reserved_record(Wal *wal, char letter) {
    Text record = {0};
    record_begin(&record);
    for (int i = 0; i < BODY_BYTES; i++) text_append(&record, &letter, 1);
    assert_ok(record_end(&record));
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

    first = reserved_record(wal, 'x');
    wal_write_early(wal, &first);
    cancel(wal, &first);
    first = reserved_record(wal, 'd');
    commit(wal, &first);

    first = reserved_record(wal, 'e');
    wal_write_early(wal, &first);
    assert_ok(wal_rotate(wal));
    commit(wal, &first);

    first = reserved_record(wal, 'y');
    wal_write_early(wal, &first);
    cancel(wal, &first);
}

TEST(only_what_is_appended_is_read_and_all_of_that) {
    char folder[] = "/tmp/tensord-wal-XXXXXX";
    assert_non_null(mkdtemp(folder));
    const int directory = open(folder, O_RDONLY | O_DIRECTORY | O_CLOEXEC);
    Wal wal;
    wal_init(&wal);
    assert_ok(wal_open(&wal, directory, &(WalExtent){0}));
    write_records(&wal);
    wal_close(&wal);

    WalReader reader;
    Text letters = {0};
    assert_ok(wal_reader_open(&reader, directory, 0));
    assert_ok(wal_read(&reader, &(Damage){0}, note_letter, &letters));
    assert_int_equal(letters.size, 5);
    assert_memory_equal(letters.data, "abcde", 5);
    for (size_t i = 0; i < reader.count; i++)
        file_remove(directory, file_name(reader.segments[i]).text);
    wal_reader_close(&reader);
    text_free(&letters);
    close(directory);
    rmdir(folder);
}

int main(void) {
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(only_what_is_appended_is_read_and_all_of_that),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
