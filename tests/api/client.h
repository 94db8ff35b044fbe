// One HTTP connection. It never fails a test itself, so any thread may have one.
#pragma once

#include "protocol/text.h"

#include <curl/curl.h>
#include <jansson.h>

typedef struct {
    const char *line;     // "GET /v2"
    const char *json;     // the body, with ' for "
    const char *expected; // see expect()
    const void *bytes;    // or the body as it is
    size_t size;
    const char *headers[3];
} Request;

typedef struct {
    long status; // 0 if none came; the body then says why
    Text headers;
    Text body;
    json_t *json;       // NULL if the body does not start with JSON
    const char *binary; // what follows the JSON
    size_t binary_size;
    bool reconnected;
} Reply;

typedef struct {
    CURL *curl;
    int port;
    const char *unix_socket; // used in place of the port
    const char *token;
    Reply reply;
} Client;

// The reply is valid until the client's next request.
const Reply *client_send(Client *client, const Request *request);
void client_close(Client *client);

// The value, or "" if there is no such header.
const char *reply_header(const Reply *reply, const char *name);

// The object's "name", percent-encoded for a path.
const char *escaped_name(const json_t *object);

// A string that lasts for the thread's next 30 requests or so.
char *format(const char *pattern, ...) PRINTF_LIKE(1);

// Appends `json` with " for each '.
void append_requoted(Text *text, const char *json);
