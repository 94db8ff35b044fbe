#pragma once

#include "daemon/http/body.h"
#include "daemon/http/metrics.h"

struct MHD_Connection;

enum { MAX_REPLY_HEADERS = 8 };

#define CONTENT_JSON "application/json"
#define CONTENT_BYTES "application/octet-stream"

typedef struct {
    const char *name;
    char value[sizeof(ShapeText)];
} ReplyHeader;

// Zero is a 200 with an empty JSON body.
typedef struct {
    unsigned code;
    bool is_for_head;
    const char *content_type;
    ReplyHeader headers[MAX_REPLY_HEADERS];
    size_t header_count;
    Body body;
    bool counts_runs; // an error says how many runs of a program were completed
    bool stopped_part_way;
    uint64_t completed;
} Reply;

// No value may come from a client.
void reply_add_header(Reply *reply, const char *name, const char *format, ...) PRINTF_LIKE(3);
// Replaces the body with the thread's message.
void reply_set_error(Reply *reply, Status status);

// Hands the body to the connection. False means that the connection has to be closed.
bool reply_queue(Reply *reply, struct MHD_Connection *connection, Counter *sent_bytes);
