// One request and its reply: routing, limits, encodings and errors, so that handlers have none.
//
// The library can queue a reply only before a body or after it. So the first error is recorded, the
// rest of the body is discarded, and the connection stays usable. If that rest would be large or
// slow, or the client is waiting to be asked for it, the refusal goes out at once and ends the
// connection.
#pragma once

#include "daemon/command/inference.h"
#include "daemon/http/connection.h"
#include "daemon/http/inflater.h"
#include "daemon/http/reply.h"
#include "daemon/http/reply_charge.h"
#include "daemon/http/spool.h"

typedef struct Exchange Exchange;
typedef struct Route Route;
typedef struct Idempotency Idempotency;

#define EPOCH_HEADER "Tensord-Epoch"
#define DURABILITY_HEADER "Tensord-Durability"
#define STATELESS_HEADER "Tensord-Stateless"

// Takes a body while it arrives. All but `write` may be NULL.
typedef struct {
    size_t state_size;
    // If so, a body of unknown length is held until it is all there.
    bool (*needs_length)(const Exchange *exchange);
    Status (*open)(Exchange *exchange);
    Status (*write)(Exchange *exchange, const char *bytes, size_t count);
    void (*close)(Exchange *exchange); // whatever became of `open`
} Receiver;

struct Exchange {
    // For handlers.
    Service *service;
    Account *account;
    Context context;
    const char *name;  // what the route's {name} stands for
    uint64_t version;  // of the model, if the path has one; otherwise NEWEST_VERSION
    json_t *query;     // an object of strings, or NULL
    size_t body_bytes; // once inflated; UNKNOWN_SIZE until the end, if the headers do not say
    void *state;       // the receiver's, zeroed
    Spool json;
    JsonDocument document;
    Reply reply;
    Nanoseconds start;

    Connection *connection;
    char shm_prefix[MAX_NAME_BYTES + 1]; // the tenant's, if there are tokens
    Idempotency *idempotency;
    const Route *route;
    Inflater *inflater;
    bool is_holding;
    Spool held;
    ReplyCharge reply_charge;
    size_t wire_bytes;
    size_t decoded_bytes;
    Status status;
    Nanoseconds received;  // when the request was whole
    Nanoseconds last_look; // at whether the client is still there
    Nanoseconds last_seen; // when it last was
    bool is_abandoned;     // it was stopped because the client had left
    Nanoseconds discard_deadline;
    size_t declared_bytes;
    size_t discarded_bytes;
    bool ends_connection;
    bool refused_early;
    char path[];
};

// For the server. False means that the connection has to be closed.
Exchange *exchange_create(Service *service, Connection *connection, const char *path);
bool exchange_begin(Exchange *exchange, const char *method);
bool exchange_receive(Exchange *exchange, const char *bytes, size_t count);
bool exchange_finish(Exchange *exchange);
// For a request that ends before its body does: tells the client why, if there is anything to tell.
// Returns whether it did.
bool exchange_interrupt(Exchange *exchange);
void exchange_destroy(Exchange *exchange);
