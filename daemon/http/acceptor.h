// The thread that accepts a listening socket's connections.
#pragma once

#include "protocol/status.h"

#include <pthread.h>
#include <stdbool.h>
#include <sys/socket.h>

typedef struct {
    int listening; // it does not block
    // Owns the socket. No other is accepted until it returns.
    void (*take)(void *context, int socket, const struct sockaddr *peer, socklen_t length);
    void *context;
    int stop_event;
    pthread_t thread;
    bool is_running;
} Acceptor;

// For one whose first three members are set.
Status acceptor_start(Acceptor *acceptor);
// Takes one that is zero, or that did not start.
void acceptor_stop(Acceptor *acceptor);
