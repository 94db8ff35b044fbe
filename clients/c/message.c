// What goes into a request's head, what a reply means, and when to try again.
#include "clients/c/message.h"

#include "protocol/name.h"
#include "protocol/util.h"

#include <jansson.h>
#include <string.h>
#include <time.h>

#define NAME "{name}"
#define EPOCH_HEADER "Tensord-Epoch"

// The daemon reads a smaller body to its end before it refuses it, so asking first saves nothing.
enum { LARGEST_UNANNOUNCED_BODY = 16 << 20 };
enum { FIRST_PAUSE_MS = 100, LONGEST_PAUSE_MS = 3200 };

static void append_encoded(Text *url, const char *text) {
    static const char unreserved[] =
        "abcdefghijklmnopqrstuvwxyzABCDEFGHIJKLMNOPQRSTUVWXYZ0123456789-._~";
    while (*text) {
        const size_t plain = strspn(text, unreserved);
        text_append(url, text, plain);
        text += plain;
        if (*text) text_printf(url, "%%%02X", (unsigned char)*text++);
    }
}

static Status append_path(Text *url, const TensordRequest *request) {
    const char *path = request->path;
    if (!path || *path != '/') return fail(STATUS_BAD_REQUEST, "the path must start with a slash");
    const char *place = strstr(path, NAME);
    if (place) {
        TRY(name_check(request->name ? request->name : ""));
        text_append(url, path, (size_t)(place - path));
        append_encoded(url, request->name);
    }
    text_append_string(url, place ? place + strlen(NAME) : path);
    return STATUS_OK;
}

static Status write_url(Text *url, const Tensord *client, const TensordRequest *request) {
    text_append_string(url, client->base_url.data);
    TRY(append_path(url, request));
    const char *separator = strchr(request->path, '?') ? "&" : "?";
    for (const char *const *pair = request->query; pair && pair[0]; pair += 2) {
        if (!pair[1]) continue;
        text_append_string(url, separator);
        append_encoded(url, pair[0]);
        text_append_string(url, "=");
        append_encoded(url, pair[1]);
        separator = "&";
    }
    return text_status(url);
}

static Status add_header(struct curl_slist **headers, const char *line) {
    struct curl_slist *longer = curl_slist_append(*headers, line);
    if (!longer) return fail_out_of_host_memory();
    *headers = longer;
    return STATUS_OK;
}

// The caller's own header of that name wins.
static Status add_default(struct curl_slist **headers, const char *name, const char *value) {
    const size_t length = strlen(name);
    for (const struct curl_slist *each = *headers; each; each = each->next)
        if (strncasecmp(each->data, name, length) == 0 && each->data[length] == ':')
            return STATUS_OK;
    char line[2 * MAX_HEADER_VALUE];
    snprintf(line, sizeof line, "%s: %s", name, value);
    return add_header(headers, line);
}

static bool only_reads(const TensordRequest *request) {
    return strcmp(request->method, "GET") == 0 || strcmp(request->method, "HEAD") == 0;
}

static Status write_headers(struct curl_slist **headers, Tensord *client, const Message *message) {
    const TensordRequest *request = &message->request;
    for (const char *const *line = request->headers; line && *line; line++) {
        TRY(check_header_text("a header", *line));
        TRY(add_header(headers, *line));
    }
    if (client->authorization.data) TRY(add_header(headers, client->authorization.data));
    if (client->epoch[0]) TRY(add_default(headers, EPOCH_HEADER, client->epoch));
    if (only_reads(request)) return STATUS_OK;
    if (client->durability) TRY(add_default(headers, "Tensord-Durability", client->durability));
    const bool is_large = message_body_size(message) > LARGEST_UNANNOUNCED_BODY;
    TRY(add_default(headers, "Expect", is_large ? "100-continue" : ""));
    TRY(add_default(headers, "Content-Type",
                    request->json ? "application/json" : "application/octet-stream"));
    return add_default(headers, "Idempotency-Key", client_unique_id(client).text);
}

static bool may_pass(CURLcode result, long http_status) {
    switch (result) {
    case CURLE_OK: return http_status >= 502 && http_status <= 504;
    case CURLE_COULDNT_CONNECT:
    case CURLE_SEND_ERROR:
    case CURLE_RECV_ERROR:
    case CURLE_GOT_NOTHING:
    case CURLE_PARTIAL_FILE: return true;
    default: return false;
    }
}

static CURLcode perform_with_retries(Connection *connection, Message *message, const char *url,
                                     const struct curl_slist *headers) {
    long pause = FIRST_PAUSE_MS;
    for (int left = connection->client->options.attempts - 1;; left--) {
        message_free(message);
        const CURLcode result = transport_perform(connection, message, url, headers);
        if (left == 0 || !may_pass(result, message->http_status)) return result;
        curl_off_t asked = 0;
        curl_easy_getinfo(connection->curl, CURLINFO_RETRY_AFTER, &asked);
        if (asked > pause / 1000)
            pause = asked > LONGEST_PAUSE_MS / 1000 ? LONGEST_PAUSE_MS : (long)asked * 1000;
        nanosleep(&(struct timespec){pause / 1000, pause % 1000 * 1000000}, NULL);
        pause = pause < LONGEST_PAUSE_MS / 2 ? 2 * pause : LONGEST_PAUSE_MS;
    }
}

static Status fail_without_reply(Connection *connection, const Message *message, CURLcode result) {
    const Tensord *client = connection->client;
    const char *address =
        client->socket_path.data ? client->socket_path.data : client->base_url.data;
    // libcurl's own words for a Unix socket that is not there name port 80.
    const bool is_explained =
        connection->curl_error[0] && !(client->socket_path.data && result == CURLE_COULDNT_CONNECT);
    const char *cause = is_explained ? connection->curl_error : curl_easy_strerror(result);
    switch (result) {
    case CURLE_OUT_OF_MEMORY: return fail_out_of_host_memory();
    case CURLE_URL_MALFORMAT: return fail(STATUS_BAD_REQUEST, "the URL is not valid: %s", cause);
    case CURLE_WRITE_ERROR:
        return connection_check_reply(connection, fail(STATUS_BAD_DATA, "it has the wrong size"));
    case CURLE_ABORTED_BY_CALLBACK:
        status_set_message("%s was silent for %g seconds", address,
                           message_patience(connection, message));
        return connection_fail(connection, TENSORD_NO_REPLY, 0, "timeout");
    default:
        status_set_message("no reply from %s: %s", address, cause);
        return connection_fail(connection, TENSORD_NO_REPLY, 0, "no_reply");
    }
}

static Status fail_refused(Connection *connection, const Message *message) {
    json_t *body = json_loadb(message->body.data, message->body.size, 0, NULL);
    const char *sentence = json_string_value(json_object_get(body, "error"));
    const char *code = json_string_value(json_object_get(body, "code"));
    const int http = (int)message->http_status;
    if (sentence && code) {
        status_set_message("%s", sentence);
        connection_fail(connection, TENSORD_REFUSED, http, code);
    } else {
        status_set_message("the reply is HTTP %d, without one of tensord's errors", http);
        connection_fail(connection, TENSORD_BAD_REPLY, http, "bad_reply");
    }
    json_decref(body);
    return STATUS_UNAVAILABLE;
}

// Stripes only read the client's epoch: a request of the caller's thread has come before them.
static Status read_verdict(Connection *connection, const Message *message) {
    Tensord *client = connection->client;
    char *epoch = connection->new_epoch;
    snprintf(epoch, MAX_HEADER_VALUE, "%s", transport_header(connection, EPOCH_HEADER));
    if (!client->epoch[0] && connection == client->connections && message->http_status < 500 &&
        *epoch)
        memcpy(client->epoch, epoch, MAX_HEADER_VALUE);
    if (message->http_status / 100 == 2 || message->http_status == 304) return STATUS_OK;
    const Status status = fail_refused(connection, message);
    if (message->http_status == 409 && *epoch && strcmp(epoch, client->epoch) != 0)
        connection->verdict.status = TENSORD_EPOCH_CHANGED;
    return status;
}

static Status check_request(const Tensord *client, const Message *message) {
    const TensordRequest *request = &message->request;
    const char *method = request->method;
    if (!client->is_open) return fail(STATUS_BAD_REQUEST, "the client failed to open");
    if (!method || !*method || method[strspn(method, "ABCDEFGHIJKLMNOPQRSTUVWXYZ")])
        return fail(STATUS_BAD_REQUEST, "the method must be a word in capitals, such as GET");
    if (request->size > 0 && (request->json || !request->bytes))
        return fail(STATUS_BAD_REQUEST, "a request with a size needs bytes, and no JSON");
    if (only_reads(request) && message_body_size(message) > 0)
        return fail(STATUS_BAD_REQUEST, "%s takes no body", method);
    return STATUS_OK;
}

Status message_send(Connection *connection, Message *message) {
    TRY(check_request(connection->client, message));
    Text url = {0};
    struct curl_slist *headers = NULL;
    Status status = write_url(&url, connection->client, &message->request);
    if (status == STATUS_OK) status = write_headers(&headers, connection->client, message);
    if (status == STATUS_OK) {
        const CURLcode result = perform_with_retries(connection, message, url.data, headers);
        status = result == CURLE_OK ? read_verdict(connection, message)
                                    : fail_without_reply(connection, message, result);
    }
    curl_slist_free_all(headers);
    text_free(&url);
    return status;
}

void message_free(Message *message) {
    text_free(&message->body);
    text_free(&message->binary);
}

Status message_send_only(Connection *connection, const TensordRequest *request) {
    Message message = {*request};
    const Status status = message_send(connection, &message);
    message_free(&message);
    return status;
}
