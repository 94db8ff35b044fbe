// What we know of each connection, and its deadline.
//
// The library's timeout measures only silence, which a trickle defeats. So the main thread shuts a
// socket whose deadline has passed, and the connection's own thread, which that wakes, says why.
#pragma once

#include "daemon/http/places.h"
#include "daemon/store/session.h"

struct MHD_Connection;

// What a connection may ask for.
typedef enum {
    ADMIT_LOCAL,  // everything
    ADMIT_REMOTE, // all but shared memory
    ADMIT_MONITORING,
} Admission;

typedef enum { AWAITING_REQUEST, AWAITING_HEADERS, AWAITING_BODY, WORKING, SENDING } Stage;

typedef struct Connection Connection;

enum { MAX_CONNECTION_SESSIONS = 8 };

// For libmicrohttpd 1.0, which ignores a connection's own timeout. The connection's thread wakes
// only when the socket takes more, so its processor time shows whether a reply is moving.
typedef struct {
    _Atomic Nanoseconds limit; // 0: it is not watched
    _Atomic Nanoseconds since;
    _Atomic clockid_t thread_clock;
    struct timespec thread_time;
    int queued_bytes;
} Silence;

struct Connection {
    struct MHD_Connection *http;
    int socket;
    Admission admission;
    bool is_tcp;
    Occupant occupant;
    _Atomic Stage stage;
    _Atomic Nanoseconds deadline;
    atomic_bool is_overdue;
    bool has_silence_limit;
    Silence silence;
    Flow flow;
    struct Credentials *credentials;            // NULL without TLS
    Session *sessions[MAX_CONNECTION_SESSIONS]; // those that it has named, the latest first
    Connection *prev, *next;
};

typedef struct {
    pthread_mutex_t mutex;
    pthread_cond_t emptied;
    Connection *list;
    bool is_closed;
} Connections;

// False once they are closed.
bool connections_add(Connections *connections, Connection *connection);
void connections_remove(Connections *connections, Connection *connection);
// Cuts all of them off, and waits until they have been removed.
void connections_close(Connections *connections);
void connections_enforce_deadlines(Connections *connections);

void connection_enter(Connection *connection, Stage stage, Nanoseconds deadline);
// When a transfer that began at `start` must have gone beyond `bytes`.
Nanoseconds transfer_deadline(Nanoseconds start, size_t timeout_seconds, size_t bytes);

// Takes over an attachment, which lasts until the second, or until many others have been named.
void connection_keep_session(Connection *connection, Session *session);
void connection_leave_sessions(Connection *connection);
// Whether it keeps any alive.
bool connection_has_session(const Connection *connection);

// Ends a reply that makes no progress for this long. 0: never.
void connection_limit_silence(Connection *connection, size_t seconds);

// Writes a last reply where the library cannot: in the middle of a request.
void connection_interrupt(const Connection *connection, unsigned code, const char *epoch,
                          const Text *json);

static inline Nanoseconds seconds_from_now(size_t seconds) {
    return clock_now() + (Nanoseconds)seconds * SECOND;
}
