#include "daemon/http/body.h"

#include "protocol/array.h"
#include "protocol/element.h"

// A body that stays small is all text, and so goes out in one write.
enum { LARGEST_COPIED_SPLICE = 64 << 10, LARGEST_COPIED_BODY = 1 << 20, PRINTED_AT_ONCE = 8192 };

static Status copy_in(Text *text, Splice *splice) {
    const Body alone = {.splices = splice, .splice_count = 1};
    BodyReader reader = {.body = &alone};
    const char *piece = NULL;
    size_t count = 0;
    Status status = STATUS_OK;
    while ((status = body_reader_next(&reader, &piece, &count)) == STATUS_OK && count > 0)
        text_append(text, piece, count);
    body_reader_close(&reader);
    return status;
}

Status body_splice(Body *body, Splice splice) {
    if (splice.bytes == 0) return STATUS_OK;
    if (splice.bytes <= LARGEST_COPIED_SPLICE && body->text.size < LARGEST_COPIED_BODY)
        return copy_in(&body->text, &splice);
    Splice *splices = array_grow(body->splices, body->splice_count, sizeof *splices);
    if (!splices) return fail_out_of_host_memory();
    body->splices = splices;
    splice.position = body->text.size;
    buffer_retain(splice.buffer);
    splices[body->splice_count++] = splice;
    return STATUS_OK;
}

bool body_known_size(const Body *body, size_t *size) {
    *size = body->text.size;
    for (size_t i = 0; i < body->splice_count; i++) {
        if (body->splices[i].printed != DATATYPE_NONE) return false;
        *size += body->splices[i].bytes;
    }
    return true;
}

size_t body_most_size(const Body *body) {
    enum { MOST_TEXT_PER_BYTE = 8 };
    size_t size = body->text.size;
    for (size_t i = 0; i < body->splice_count; i++)
        size += body->splices[i].bytes *
                (body->splices[i].printed == DATATYPE_NONE ? 1 : MOST_TEXT_PER_BYTE);
    return size;
}

Status body_measure(const Body *body, size_t *size) {
    if (body_known_size(body, size)) return STATUS_OK;
    BodyReader reader = {.body = body};
    const char *piece = NULL;
    size_t count = 0;
    Status status = STATUS_OK;
    for (*size = 0; (status = body_reader_next(&reader, &piece, &count)) == STATUS_OK && count > 0;)
        *size += count;
    body_reader_close(&reader);
    return status;
}

void body_free(Body *body) {
    for (size_t i = 0; i < body->splice_count; i++) buffer_release(body->splices[i].buffer);
    free(body->splices);
    text_free(&body->text);
    *body = (Body){0};
}

static Status print_next(BodyReader *reader, Datatype datatype, const char **bytes, size_t *count) {
    if (reader->unprinted_bytes == 0)
        TRY(download_next(&reader->download, &reader->unprinted, &reader->unprinted_bytes));
    const size_t size = datatype_size(datatype);
    const size_t elements = min_size(reader->unprinted_bytes / size, PRINTED_AT_ONCE);
    reader->numbers.size = 0;
    if (elements > 0 && reader->has_printed) text_append_string(&reader->numbers, ",");
    elements_print(&reader->numbers, datatype, reader->unprinted, elements);
    reader->has_printed = true;
    reader->unprinted += elements * size;
    reader->unprinted_bytes -= elements * size;
    *bytes = reader->numbers.data;
    *count = reader->numbers.size;
    return text_status(&reader->numbers);
}

// The piece is empty when the splice is done.
static Status read_splice(BodyReader *reader, const char **bytes, size_t *count) {
    const Splice *splice = &reader->body->splices[reader->splice];
    if (!reader->is_in_splice) {
        reader->is_in_splice = true;
        reader->has_printed = false;
        TRY(download_open(&reader->download, splice->buffer->tenant->device,
                          splice->buffer->data + splice->offset, splice->bytes));
    }
    TRY(splice->printed == DATATYPE_NONE ? download_next(&reader->download, bytes, count)
                                         : print_next(reader, splice->printed, bytes, count));
    if (*count > 0) return STATUS_OK;
    download_close(&reader->download);
    reader->is_in_splice = false;
    reader->splice++;
    return STATUS_OK;
}

Status body_reader_next(BodyReader *reader, const char **bytes, size_t *count) {
    const Body *body = reader->body;
    for (*count = 0; *count == 0;) {
        const bool is_last = reader->splice == body->splice_count;
        const size_t stop = is_last ? body->text.size : body->splices[reader->splice].position;
        *count = stop - reader->position;
        // NOLINTNEXTLINE(clang-analyzer-core.NullPointerArithm): a text with bytes has data
        if (*count > 0) *bytes = body->text.data + reader->position;
        reader->position = stop;
        if (is_last) break;
        if (*count == 0) TRY(read_splice(reader, bytes, count));
    }
    return STATUS_OK;
}

void body_reader_close(BodyReader *reader) {
    download_close(&reader->download);
    text_free(&reader->numbers);
}
