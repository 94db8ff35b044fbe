// Listening sockets, and what can be known of a peer.
#pragma once

#include "daemon/system/options.h"

typedef struct {
    int socket; // -1: none
    char url[MAX_ADDRESS];
    bool uses_tls;
    const char *path; // the socket file that it made
} Listener;

// `address` outlives the listener. A mode of 0 leaves that to the umask. Close the listener
// whatever the result.
Status listener_open(Listener *listener, const char *address, bool may_leave_loopback,
                     bool tcp_uses_tls, unsigned unix_mode);
void listener_close(Listener *listener);

// Whether the peer is on a Unix socket or on loopback.
bool socket_has_local_peer(int socket);

typedef enum {
    PEER_PRESENT,
    PEER_SILENT, // it will send no more, and TCP does not tell whether it still reads
    PEER_GONE,
} PeerState;

PeerState socket_peer_state(int socket);
// Shuts it, and leaves nothing in it to read.
void socket_turn_away(int socket);

// Closing a socket with unread data resets it, and the peer may lose our reply. This reads on, for
// a few seconds at most, until the peer stops sending. Where reading has been shut down, that
// cannot be told, and it waits a moment instead.
void socket_linger(int socket, bool is_shut);
