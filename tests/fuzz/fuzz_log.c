// Starts on the fixture with another log, and salvages it if that fails.
//
// An input that begins with '!' lists bytes to overwrite in the fixture's log, as two bytes of
// offset and one of value. Any other is the bodies of records, with SEPARATOR between them. They
// get right checksums, to get past those.
#include "daemon/durable/wal.h"
#include "daemon/http/replayed_reply.h"
#include "daemon/service/rescue.h"
#include "tests/fuzz/fuzz.h"
#include "tests/fuzz/small_service.h"
#include "tests/fuzz/state_copy.h"

#define SEPARATOR '\x1e'

static void overwrite(Text *log, const unsigned char *edits, size_t size) {
    for (size_t i = 0; i + 3 <= size; i += 3)
        log->data[(size_t)(edits[i] << 8 | edits[i + 1]) % log->size] = (char)edits[i + 2];
    if (size % 3 == 1) log->size -= min_size(log->size, (size_t)edits[size - 1] * 32);
}

static void append_record(Text *log, FileId segment, const char *body, size_t size) {
    Text record = {0};
    record_begin(&record);
    text_append(&record, body, size);
    require(record_end(&record) == STATUS_OK);
    RecordHeader header;
    memcpy(&header, record.data, sizeof header);
    header.runs = size % 3;
    header.check =
        record_header_check(&header, segment, segment.number + log->size - SEGMENT_HEADER_BYTES);
    memcpy(record.data, &header, sizeof header);
    text_append(log, record.data, record.size);
    text_free(&record);
}

static void append_records(Text *log, FileId segment, const char *text, const char *end) {
    while (text < end) {
        const char *separator = memchr(text, SEPARATOR, (size_t)(end - text));
        const size_t size = (size_t)((separator ? separator : end) - text);
        append_record(log, segment, text, size);
        text += size + 1;
    }
}

static void salvage(const StateCopy *damaged) {
    StateCopy fresh = state_copy_of(NULL);
    Service service;
    require(small_service_prepare(&service, fresh.path) == STATUS_OK);
    (void)service_salvage(&service, damaged->path, replayed_reply_pack);
    service_close(&service);
    state_copy_remove(&fresh);
}

void fuzz(char *text, size_t size) {
    StateCopy copy = state_copy_of("tests/fixtures/state-v2");
    FileId *files = NULL;
    size_t count = 0;
    require(directory_list(copy.directory, &files, &count) == STATUS_OK);
    const FileId segment = files[count - 1];
    free(files);
    Text log = {0};
    require(file_read_whole(copy.directory, file_name(segment).text, &log) == STATUS_OK);
    if (*text == '!')
        overwrite(&log, (const unsigned char *)text + 1, size - 1);
    else
        append_records(&log, segment, text, text + size);
    state_copy_put(&copy, file_name(segment).text, log.data, log.size);
    text_free(&log);

    Service service;
    const Status status = small_service_open(&service, copy.path);
    service_close(&service);
    if (status != STATUS_OK) salvage(&copy);
    state_copy_remove(&copy);
}
