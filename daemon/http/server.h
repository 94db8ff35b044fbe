// The listeners, with a thread for each connection.
#pragma once

#include "daemon/http/acceptor.h"
#include "daemon/http/connection.h"
#include "daemon/http/listener.h"
#include "daemon/http/tls.h"

#include <semaphore.h>

typedef struct Server Server;

// A daemon of libmicrohttpd gives all its connections the same memory, so a listener has two.
enum { FOR_FEW, FOR_A_CROWD, DAEMON_COUNT };

typedef struct {
    Server *server;
    Listener listener;
    bool is_for_monitoring;
    struct MHD_Daemon *daemons[DAEMON_COUNT];
    Acceptor acceptor;
    sem_t opened; // is posted when a daemon has taken up a connection
} Endpoint;

struct Server {
    Service *service;
    Endpoint endpoints[MAX_LISTENERS + 1];
    size_t count;
    Connections connections;
    Places places;
    Tls tls;
};

// Stop the server whatever the result. Stopping cuts off what is still in flight.
Status server_start(Server *server, Service *service);
void server_stop(Server *server);
