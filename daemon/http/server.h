// The listeners, with a thread for each connection.
#pragma once

#include "daemon/http/listener.h"
#include "daemon/http/service.h"

// libmicrohttpd serves one socket with each of its daemons.
typedef struct {
    Service *service;
    Listener listener;
    bool is_for_monitoring;
    struct MHD_Daemon *daemon;
} Endpoint;

typedef struct {
    Endpoint endpoints[MAX_LISTENERS + 1];
    size_t count;
} Server;

// Stop the server whatever the result. Stopping cuts off what is still in flight.
Status server_start(Server *server, Service *service);
void server_stop(Server *server);
