// The listeners, with a thread for each connection.
#pragma once

#include "daemon/http/connection.h"
#include "daemon/http/listener.h"
#include "daemon/http/tls.h"

typedef struct Server Server;

// libmicrohttpd serves one socket with each of its daemons.
typedef struct {
    Server *server;
    Listener listener;
    bool is_for_monitoring;
    struct MHD_Daemon *daemon;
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
