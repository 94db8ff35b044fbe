// A reply's body: text, into which buffers are spliced as bytes or as JSON numbers. A large buffer
// is only referenced, and leaves the device piece by piece while the reply is sent.
#pragma once

#include "daemon/store/buffer.h"
#include "daemon/store/transfer.h"

typedef struct {
    Buffer *buffer;
    size_t offset;
    size_t bytes;
    Datatype printed; // DATATYPE_NONE: the bytes themselves
    size_t position;  // in the text; set by body_splice()
} Splice;

// Zero is an empty one.
typedef struct {
    Text text;
    Splice *splices;
    size_t splice_count;
} Body;

// Takes a reference of its own.
Status body_splice(Body *body, Splice splice);
// False if it has numbers that are still to be printed.
bool body_known_size(const Body *body, size_t *size);
size_t body_most_size(const Body *body);
// Prints them, if need be, to find out.
Status body_measure(const Body *body, size_t *size);
void body_free(Body *body);

// Zero but for `body` is one at the start. Close it before the body is freed.
typedef struct {
    const Body *body;
    size_t position;
    size_t splice;
    bool is_in_splice;
    bool has_printed;
    Download download;
    const char *unprinted;
    size_t unprinted_bytes;
    Text numbers;
} BodyReader;

// The next piece, valid until the next call; empty at the end.
Status body_reader_next(BodyReader *reader, const char **bytes, size_t *count);
void body_reader_close(BodyReader *reader);
