// The least HTTP that a load generator needs, so that what it times is the server. Any failure
// ends the program.
#pragma once

#include <stddef.h>

typedef struct {
    char *data;
    size_t size;
} Bytes;

// Memory whose pages are already there, so that no transfer pays for them.
Bytes bytes_touched(size_t size);

// Connects to a loopback port.
int wire_connect(int port);

// Sends `head`, which is a request line and any headers with no CRLF at the end, and then the body.
void wire_send(int socket, const char *head, Bytes body);
// Receives a successful reply's body into `room`, and returns its size.
size_t wire_receive(int socket, Bytes room);
// Both.
size_t wire_call(int socket, const char *head, Bytes body, Bytes room);

// Starts a bare server of one connection, as a baseline, and returns its port. It receives
// each request's body into `memory`, and answers with the first `reply_size` bytes of that.
int wire_start_plain_server(Bytes memory, size_t reply_size);

void require(int condition, const char *what);
size_t count_argument(const char *text);
