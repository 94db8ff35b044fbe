#include "tests/api/client.h"

#include "protocol/util.h"

#include <stdarg.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

char *format(const char *pattern, ...) {
    static _Thread_local char strings[256][1024];
    static _Thread_local size_t made;
    char *string = strings[made++ % COUNT_OF(strings)];
    va_list arguments;
    va_start(arguments, pattern);
    vsnprintf(string, sizeof *strings, pattern, arguments);
    va_end(arguments);
    return string;
}

const char *escaped_name(const json_t *object) {
    char *escaped = curl_easy_escape(NULL, json_string_value(json_object_get(object, "name")), 0);
    const char *name = format("%s", escaped);
    curl_free(escaped);
    return name;
}

void append_requoted(Text *text, const char *json) {
    const size_t start = text->size;
    text_append_string(text, json);
    for (size_t i = start; i < text->size; i++)
        if (text->data[i] == '\'') text->data[i] = '"';
}

const char *reply_header(const Reply *reply, const char *name) {
    const char *label = format("\n%s: ", name);
    const char *line = strcasestr(reply->headers.data, label);
    const char *value = line ? line + strlen(label) : "";
    return format("%.*s", (int)strcspn(value, "\r"), value);
}

static void reply_free(Reply *reply) {
    text_free(&reply->headers);
    text_free(&reply->body);
    json_decref(reply->json);
    *reply = (Reply){0};
}

static void parse_body(Reply *reply) {
    const char *json_length = reply_header(reply, "Inference-Header-Content-Length");
    const size_t size = *json_length ? min_size(strtoul(json_length, NULL, 10), reply->body.size)
                                     : reply->body.size;
    reply->json = json_loadb(reply->body.data, size, JSON_REJECT_DUPLICATES, NULL);
    reply->binary = reply->body.data + (reply->json ? size : 0);
    reply->binary_size = reply->body.size - (reply->json ? size : 0);
}

static size_t collect(char *bytes, size_t size, size_t count, void *text) {
    text_append(text, bytes, size * count);
    return size * count;
}

static void set_target(const Client *client, const char *line) {
    const char *path = strchr(line, ' ') + 1;
    const char *method = format("%.*s", (int)(path - line - 1), line);
    curl_easy_setopt(client->curl, CURLOPT_URL, format("http://127.0.0.1:%d/", client->port));
    curl_easy_setopt(client->curl, CURLOPT_UNIX_SOCKET_PATH, client->unix_socket);
    curl_easy_setopt(client->curl, CURLOPT_PROXY, "");
    curl_easy_setopt(client->curl, CURLOPT_REQUEST_TARGET, path);
    curl_easy_setopt(client->curl, CURLOPT_CUSTOMREQUEST, method);
    curl_easy_setopt(client->curl, CURLOPT_NOBODY, (long)(strcmp(method, "HEAD") == 0));
}

static void set_body(CURL *curl, const void *bytes, size_t size) {
    curl_easy_setopt(curl, CURLOPT_POSTFIELDSIZE_LARGE, (curl_off_t)size);
    curl_easy_setopt(curl, CURLOPT_POSTFIELDS, bytes);
}

static void receive(CURL *curl, Reply *reply) {
    text_append_string(&reply->headers, "");
    text_append_string(&reply->body, "");
    curl_easy_setopt(curl, CURLOPT_NOSIGNAL, 1L);
    curl_easy_setopt(curl, CURLOPT_TIMEOUT, 60L);
    curl_easy_setopt(curl, CURLOPT_HEADERFUNCTION, collect);
    curl_easy_setopt(curl, CURLOPT_HEADERDATA, &reply->headers);
    curl_easy_setopt(curl, CURLOPT_WRITEFUNCTION, collect);
    curl_easy_setopt(curl, CURLOPT_WRITEDATA, &reply->body);
    const CURLcode result = curl_easy_perform(curl);
    if (result == CURLE_OK)
        curl_easy_getinfo(curl, CURLINFO_RESPONSE_CODE, &reply->status);
    else
        text_append_string(&reply->body, curl_easy_strerror(result));
    long connections_made = 0;
    curl_easy_getinfo(curl, CURLINFO_NUM_CONNECTS, &connections_made);
    reply->reconnected = connections_made > 0;
    parse_body(reply);
}

const Reply *client_send(Client *client, const Request *request) {
    if (!client->curl) client->curl = curl_easy_init();
    curl_easy_reset(client->curl);
    set_target(client, request->line);

    Text json = {0};
    if (request->json) append_requoted(&json, request->json);
    if (request->json) set_body(client->curl, json.data, json.size);
    if (request->bytes) set_body(client->curl, request->bytes, request->size);
    // Like most clients, we do not ask before sending a large body.
    struct curl_slist *headers = curl_slist_append(NULL, "Expect:");
    if (client->token)
        headers = curl_slist_append(headers, format("Authorization: Bearer %s", client->token));
    for (size_t i = 0; i < COUNT_OF(request->headers) && request->headers[i]; i++)
        headers = curl_slist_append(headers, request->headers[i]);
    curl_easy_setopt(client->curl, CURLOPT_HTTPHEADER, headers);

    // The request may point into the last reply.
    Reply reply = {0};
    receive(client->curl, &reply);
    reply_free(&client->reply);
    client->reply = reply;
    curl_slist_free_all(headers);
    text_free(&json);
    return &client->reply;
}

void client_close(Client *client) {
    reply_free(&client->reply);
    curl_easy_cleanup(client->curl);
    client->curl = NULL;
}
