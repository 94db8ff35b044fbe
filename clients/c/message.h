// One request and its reply.
#pragma once

#include "clients/c/client.h"

#define JSON_LENGTH_HEADER "Inference-Header-Content-Length"

typedef struct {
    const void *bytes;
    size_t size;
} Piece;

// What several messages, in several threads, have moved.
typedef struct {
    atomic_size_t done;
    size_t total;
} Progress;

typedef struct {
    TensordRequest request;
    const Piece *pieces; // the body, in place of the request's
    size_t piece_count;
    char *window; // if not NULL, takes a successful reply, which must fill it
    size_t window_size;
    Progress *progress; // NULL: it has its own

    long http_status;
    Text body;
    Text binary; // what follows the JSON of an inference reply
} Message;

// Sends it, again if that is safe and may help. A refusal is a failure. Free it whatever the
// result.
Status message_send(Connection *connection, Message *message);
void message_free(Message *message);

// For a request whose reply says nothing new.
Status message_send_only(Connection *connection, const TensordRequest *request);

// transport.c: one attempt.
CURLcode transport_perform(Connection *connection, Message *message, const char *url,
                           const struct curl_slist *headers);
// Of the last reply; "" if it has none. Valid until the next call.
const char *transport_header(const Connection *connection, const char *name);
size_t message_body_size(const Message *message);
// The seconds of silence after which it is given up.
double message_patience(const Connection *connection, const Message *message);
