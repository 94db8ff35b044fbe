// Moves one message's bytes through libcurl.
#include "clients/c/message.h"

#include "protocol/util.h"

#include <math.h>
#include <stdint.h>
#include <stdlib.h>
#include <string.h>
#include <strings.h>
#include <time.h>

enum { BUFFER_SIZE = 512 << 10, MOST_HEADER_BYTES = 1 << 20, LONGEST_CONNECT_SECONDS = 10 };

typedef struct {
    Connection *connection;
    Message *message;
    size_t piece; // where sending has got to
    size_t offset;
    size_t json_size; // of the reply, if binary data follows
    size_t received;
    size_t moved;
    double last_movement;
} Attempt;

static double now(void) {
    struct timespec time;
    clock_gettime(CLOCK_MONOTONIC, &time);
    return (double)time.tv_sec + (double)time.tv_nsec * 1e-9;
}

// curl_easy_header() would do, but came only with libcurl 7.83.
static size_t keep_header(char *line, size_t size, size_t count, void *context) {
    Text *headers = context;
    size_t length = size * count;
    if (length >= strlen("HTTP/") && memcmp(line, "HTTP/", strlen("HTTP/")) == 0) headers->size = 0;
    while (length > 0 && strchr(" \t\r\n", line[length - 1])) length--;
    text_append(headers, line, length);
    text_append(headers, "", 1);
    return headers->failed || headers->size > MOST_HEADER_BYTES ? 0 : size * count;
}

const char *transport_header(const Connection *connection, const char *name) {
    const Text *headers = &connection->headers;
    const size_t length = strlen(name);
    for (size_t at = 0; at < headers->size; at += strlen(headers->data + at) + 1) {
        const char *line = headers->data + at;
        if (strncasecmp(line, name, length) == 0 && line[length] == ':')
            return line + length + 1 + strspn(line + length + 1, " \t");
    }
    return "";
}

size_t message_body_size(const Message *message) {
    size_t size = message->request.json ? strlen(message->request.json) : message->request.size;
    for (size_t i = 0; i < message->piece_count; i++) size += message->pieces[i].size;
    return size;
}

double message_patience(const Connection *connection, const Message *message) {
    return connection->client->options.timeout + fmax(message->request.waits, 0);
}

static size_t send_pieces(char *buffer, size_t size, size_t count, void *context) {
    Attempt *attempt = context;
    size_t filled = 0;
    while (filled < size * count && attempt->piece < attempt->message->piece_count) {
        const Piece *piece = &attempt->message->pieces[attempt->piece];
        const size_t length = min_size(piece->size - attempt->offset, size * count - filled);
        if (length > 0)
            memcpy(buffer + filled, (const char *)piece->bytes + attempt->offset, length);
        filled += length;
        attempt->offset += length;
        if (attempt->offset < piece->size) continue;
        attempt->piece++;
        attempt->offset = 0;
    }
    return filled;
}

// libcurl starts over by itself when a kept connection turns out to be closed.
static int rewind_pieces(void *context, curl_off_t offset, int origin) {
    Attempt *attempt = context;
    attempt->piece = attempt->offset = 0;
    return offset == 0 && origin == SEEK_SET ? CURL_SEEKFUNC_OK : CURL_SEEKFUNC_CANTSEEK;
}

static bool fills_window(const Message *message) {
    return message->window && message->http_status / 100 == 2;
}

static void begin_reply(Attempt *attempt) {
    Message *message = attempt->message;
    CURL *curl = attempt->connection->curl;
    curl_off_t length = 0;
    curl_easy_getinfo(curl, CURLINFO_RESPONSE_CODE, &message->http_status);
    curl_easy_getinfo(curl, CURLINFO_CONTENT_LENGTH_DOWNLOAD_T, &length);
    const char *json_size = transport_header(attempt->connection, JSON_LENGTH_HEADER);
    attempt->json_size = *json_size ? strtoull(json_size, NULL, 10) : SIZE_MAX;
    if (length <= 0 || fills_window(message)) return;
    const size_t total = (size_t)length;
    text_reserve(&message->body, min_size(total, attempt->json_size));
    if (total > attempt->json_size) text_reserve(&message->binary, total - attempt->json_size);
}

// Binary data is kept apart from the JSON before it, so that it starts aligned.
static size_t receive(char *bytes, size_t size, size_t count, void *context) {
    Attempt *attempt = context;
    Message *message = attempt->message;
    const size_t length = size * count;
    if (attempt->received == 0) begin_reply(attempt);
    if (fills_window(message)) {
        if (length > message->window_size - attempt->received) return 0;
        memcpy(message->window + attempt->received, bytes, length);
    } else {
        const size_t json = min_size(length, attempt->json_size - message->body.size);
        text_append(&message->body, bytes, json);
        if (json < length) text_append(&message->binary, bytes + json, length - json);
    }
    attempt->received += length;
    return message->body.failed || message->binary.failed ? 0 : length;
}

static void report_progress(const Attempt *attempt, size_t done, size_t total) {
    const Tensord *client = attempt->connection->client;
    const Progress *shared = attempt->message->progress;
    if (!client->options.progress || attempt->connection != client->connections) return;
    client->options.progress(client->options.context, shared ? shared->done : done,
                             shared ? shared->total : total);
}

// The size of a stripe's data, and not of the description that answers its upload.
static size_t payload_moved(const Message *message, curl_off_t sent, curl_off_t received) {
    return (size_t)(message->window ? received : sent);
}

// libcurl calls this at least once a second.
static int watch(void *context, curl_off_t to_receive, curl_off_t received, curl_off_t to_send,
                 curl_off_t sent) {
    Attempt *attempt = context;
    Progress *shared = attempt->message->progress;
    const size_t moved =
        shared ? payload_moved(attempt->message, sent, received) : (size_t)(sent + received);
    if (moved == attempt->moved)
        return now() - attempt->last_movement >
               message_patience(attempt->connection, attempt->message);
    if (shared) shared->done += moved - attempt->moved;
    attempt->moved = moved;
    report_progress(attempt, moved, received > to_receive ? 0 : (size_t)(to_send + to_receive));
    attempt->last_movement = now();
    return 0;
}

static CURL *create_handle(Connection *connection) {
    const Tensord *client = connection->client;
    CURL *curl = curl_easy_init();
    if (!curl) return NULL;
    const double connect_seconds = fmin(client->options.timeout, LONGEST_CONNECT_SECONDS);
    curl_easy_setopt(curl, CURLOPT_CONNECTTIMEOUT_MS, (long)ceil(connect_seconds * 1000));
    curl_easy_setopt(curl, CURLOPT_UNIX_SOCKET_PATH, client->socket_path.data);
    if (client->ca_file.data) curl_easy_setopt(curl, CURLOPT_CAINFO, client->ca_file.data);
    if (client->ca_file.data) curl_easy_setopt(curl, CURLOPT_CAPATH, NULL);
    curl_easy_setopt(curl, CURLOPT_PROXY, "");
    curl_easy_setopt(curl, CURLOPT_HTTP_VERSION, (long)CURL_HTTP_VERSION_1_1);
    curl_easy_setopt(curl, CURLOPT_PATH_AS_IS, 1L); // ".." is a name like any other
    curl_easy_setopt(curl, CURLOPT_NOSIGNAL, 1L);
    curl_easy_setopt(curl, CURLOPT_TCP_KEEPALIVE, 1L);
    curl_easy_setopt(curl, CURLOPT_BUFFERSIZE, (long)BUFFER_SIZE);
    curl_easy_setopt(curl, CURLOPT_UPLOAD_BUFFERSIZE, (long)BUFFER_SIZE);
    curl_easy_setopt(curl, CURLOPT_ERRORBUFFER, connection->curl_error);
    curl_easy_setopt(curl, CURLOPT_READFUNCTION, send_pieces);
    curl_easy_setopt(curl, CURLOPT_SEEKFUNCTION, rewind_pieces);
    curl_easy_setopt(curl, CURLOPT_HEADERFUNCTION, keep_header);
    curl_easy_setopt(curl, CURLOPT_HEADERDATA, &connection->headers);
    curl_easy_setopt(curl, CURLOPT_WRITEFUNCTION, receive);
    curl_easy_setopt(curl, CURLOPT_XFERINFOFUNCTION, watch);
    curl_easy_setopt(curl, CURLOPT_NOPROGRESS, 0L);
    return curl;
}

static void set_method_and_body(CURL *curl, const Message *message) {
    const TensordRequest *request = &message->request;
    curl_easy_setopt(curl, CURLOPT_HTTPGET, 1L);
    curl_easy_setopt(curl, CURLOPT_CUSTOMREQUEST, request->method);
    if (strcmp(request->method, "GET") == 0) return;
    if (strcmp(request->method, "HEAD") == 0) {
        curl_easy_setopt(curl, CURLOPT_NOBODY, 1L);
        return;
    }
    const void *whole = request->json ? request->json : request->bytes;
    if (!whole && message->piece_count == 0) whole = "";
    curl_easy_setopt(curl, CURLOPT_POSTFIELDS, whole);
    curl_easy_setopt(curl, CURLOPT_POSTFIELDSIZE_LARGE, (curl_off_t)message_body_size(message));
}

CURLcode transport_perform(Connection *connection, Message *message, const char *url,
                           const struct curl_slist *headers) {
    if (!connection->curl) connection->curl = create_handle(connection);
    CURL *curl = connection->curl;
    if (!curl) return CURLE_OUT_OF_MEMORY;
    Attempt attempt = {connection, message, .last_movement = now()};
    curl_easy_setopt(curl, CURLOPT_URL, url);
    curl_easy_setopt(curl, CURLOPT_HTTPHEADER, headers);
    curl_easy_setopt(curl, CURLOPT_READDATA, &attempt);
    curl_easy_setopt(curl, CURLOPT_SEEKDATA, &attempt);
    curl_easy_setopt(curl, CURLOPT_WRITEDATA, &attempt);
    curl_easy_setopt(curl, CURLOPT_XFERINFODATA, &attempt);
    set_method_and_body(curl, message);
    text_free(&connection->headers);
    CURLcode result = curl_easy_perform(curl);
    curl_easy_getinfo(curl, CURLINFO_RESPONSE_CODE, &message->http_status);
    if (message->body.failed || message->binary.failed) result = CURLE_OUT_OF_MEMORY;
    if (result == CURLE_OK && fills_window(message) && attempt.received != message->window_size)
        result = CURLE_WRITE_ERROR;
    if (message->progress && (result != CURLE_OK || message->http_status / 100 != 2))
        message->progress->done -= attempt.moved;
    return result;
}
