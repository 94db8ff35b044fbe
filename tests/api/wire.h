// A bare connection to the daemon under test, for what libcurl will not do: stop part-way.
#pragma once

#include <stddef.h>

int wire_connect(void);
void wire_send(int socket, const void *bytes, size_t size);

// Connects, and sends a request's head, with these headers, each ending in CRLF.
int wire_request(const char *line, const char *headers);

// Starts a request with a body of `size` bytes, and returns once the daemon waits for that.
int wire_start_upload(const char *line, const char *headers, size_t size);

// Reads a reply's head and returns its status, or 0 if the connection was closed.
int wire_status(int socket);

// Reads exactly `size` bytes.
void wire_receive(int socket, void *bytes, size_t size);
