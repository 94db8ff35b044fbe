#include "daemon/http/reply.h"

#include <inttypes.h>
#include <microhttpd.h>
#include <stdarg.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

enum {
    SEND_BLOCK = 512 << 10,
    // The library copies a list of pieces into the connection's memory, and 0.9.75 aborts if it
    // does not fit. A request can fill that memory, so only the room that the reply's head has left
    // behind is certain: over 128 bytes.
    MOST_PIECES = 128 / sizeof(struct MHD_IoVec),
};

void reply_add_header(Reply *reply, const char *name, const char *format, ...) {
    if (reply->header_count == MAX_REPLY_HEADERS) return;
    ReplyHeader *header = &reply->headers[reply->header_count++];
    header->name = name;
    va_list arguments;
    va_start(arguments, format);
    vsnprintf(header->value, sizeof header->value, format, arguments);
    va_end(arguments);
}

void reply_set_error(Reply *reply, Status status) {
    body_free(&reply->body);
    reply->code = status_http(status);
    reply->content_type = NULL;
    if (status == STATUS_BUSY) reply_add_header(reply, "Retry-After", "1");
    text_append_string(&reply->body.text, "{\"error\":");
    text_append_quoted(&reply->body.text, status_message());
    text_printf(&reply->body.text, ",\"code\":\"%s\"", status_code(status));
    if (reply->counts_runs)
        text_printf(&reply->body.text, ",\"completed\":%" PRIu64, reply->completed);
    text_append_string(&reply->body.text, "}");
}

// A body that a response owns.
typedef struct {
    Body body;
    BodyReader reader;
    const char *piece;
    size_t piece_bytes;
    Counter *sent_bytes;
} Outgoing;

static void free_outgoing(void *context) {
    Outgoing *outgoing = context;
    body_reader_close(&outgoing->reader);
    body_free(&outgoing->body);
    free(outgoing);
}

static ssize_t fill_block(void *context, uint64_t position, char *block, size_t capacity) {
    (void)position;
    Outgoing *out = context;
    size_t filled = 0;
    while (filled < capacity) {
        if (out->piece_bytes == 0 &&
            body_reader_next(&out->reader, &out->piece, &out->piece_bytes) != STATUS_OK)
            return MHD_CONTENT_READER_END_WITH_ERROR;
        const size_t length = min_size(out->piece_bytes, capacity - filled);
        if (length == 0) break;
        memcpy(block + filled, out->piece, length);
        filled += length;
        out->piece += length;
        out->piece_bytes -= length;
    }
    *out->sent_bytes += filled;
    return filled > 0 ? (ssize_t)filled : MHD_CONTENT_READER_END_OF_STREAM;
}

static size_t count_pieces(const Body *body) {
    size_t count = body->splice_count;
    size_t position = 0;
    for (size_t i = 0; i < body->splice_count; position = body->splices[i++].position)
        count += body->splices[i].position > position;
    return count + (body->text.size > position);
}

// Where the host can address every piece, the socket reads them where they lie.
static struct MHD_Response *respond_in_place(Outgoing *outgoing, size_t size) {
    struct MHD_IoVec pieces[MOST_PIECES];
    unsigned count = 0;
    const char *piece = NULL;
    size_t length = 0;
    while (count < MOST_PIECES &&
           body_reader_next(&outgoing->reader, &piece, &length) == STATUS_OK && length > 0)
        pieces[count++] = (struct MHD_IoVec){piece, length};
    *outgoing->sent_bytes += size;
    return MHD_create_response_from_iovec(pieces, count, free_outgoing, outgoing);
}

static struct MHD_Response *respond_with_splices(Body *body, Counter *sent_bytes) {
    Outgoing *outgoing = malloc(sizeof *outgoing);
    if (!outgoing) return NULL;
    *outgoing = (Outgoing){.body = *body, .reader.body = &outgoing->body, .sent_bytes = sent_bytes};
    size_t size = 0;
    const bool has_size = body_known_size(body, &size);
    const bool is_host = body->splices[0].buffer->tenant->device->backend->is_host;
    *body = (Body){0};
    struct MHD_Response *response =
        has_size && is_host && count_pieces(&outgoing->body) <= MOST_PIECES
            ? respond_in_place(outgoing, size)
            : MHD_create_response_from_callback(has_size ? size : MHD_SIZE_UNKNOWN, SEND_BLOCK,
                                                fill_block, outgoing, free_outgoing);
    if (!response) free_outgoing(outgoing);
    return response;
}

static struct MHD_Response *respond_with_text(Text *text, Counter *sent_bytes) {
    *sent_bytes += text->size;
    struct MHD_Response *response =
        MHD_create_response_from_buffer(text->size, text->data, MHD_RESPMEM_MUST_FREE);
    if (response) *text = (Text){0};
    return response;
}

static bool add_headers(struct MHD_Response *response, const Reply *reply) {
    const char *type = reply->content_type ? reply->content_type : CONTENT_JSON;
    bool added = MHD_add_response_header(response, MHD_HTTP_HEADER_CONTENT_TYPE, type) == MHD_YES;
    for (size_t i = 0; added && i < reply->header_count; i++) {
        const ReplyHeader *header = &reply->headers[i];
        // The library refuses an empty value, and a client reads a space as one.
        const char *value = header->value[0] ? header->value : " ";
        added = MHD_add_response_header(response, header->name, value) == MHD_YES;
    }
    return added;
}

bool reply_queue(Reply *reply, struct MHD_Connection *connection, Counter *sent_bytes) {
    size_t size = 0;
    const bool is_chunked = !body_known_size(&reply->body, &size);
    struct MHD_Response *response = reply->body.splice_count > 0
                                        ? respond_with_splices(&reply->body, sent_bytes)
                                        : respond_with_text(&reply->body.text, sent_bytes);
    if (!response) return false;
    // Version 0.9.75 ends even a HEAD with a last chunk, which would pass for the next reply.
    if (is_chunked && reply->is_for_head)
        MHD_set_response_options(response, MHD_RF_HTTP_VERSION_1_0_ONLY, MHD_RO_END);
    const unsigned code = reply->code ? reply->code : MHD_HTTP_OK;
    const bool queued =
        add_headers(response, reply) && MHD_queue_response(connection, code, response) == MHD_YES;
    MHD_destroy_response(response);
    return queued;
}
