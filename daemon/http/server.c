#include "daemon/http/server.h"

#include "daemon/http/exchange.h"
#include "daemon/system/log.h"

#include <microhttpd.h>
#include <string.h>
#include <sys/resource.h>
#include <sys/socket.h>

// The library clears all of a connection's memory after each request, and reads half of it at a
// time. Less slows uploads. More slows small requests, once all of it no longer fits the caches.
static const size_t connection_memory[DAEMON_COUNT] = {128 << 10, 64 << 10};
enum { FEW_CONNECTIONS = 32 };

static Admission admit(const Endpoint *endpoint, int socket) {
    if (endpoint->is_for_monitoring) return ADMIT_MONITORING;
    return socket_has_local_peer(socket) ? ADMIT_LOCAL : ADMIT_REMOTE;
}

static Connection *open_connection(const Endpoint *endpoint, struct MHD_Connection *http) {
    Server *server = endpoint->server;
    const int socket = MHD_get_connection_info(http, MHD_CONNECTION_INFO_CONNECTION_FD)->connect_fd;
    Connection *connection = malloc(sizeof *connection);
    if (connection) {
        *connection = (Connection){http, socket, admit(endpoint, socket), !endpoint->listener.path};
        connection_enter(connection, AWAITING_REQUEST,
                         seconds_from_now(server->service->options->header_timeout));
    }
    if (!connection || !connections_add(&server->connections, connection)) {
        free(connection);
        socket_turn_away(socket);
        return NULL;
    }
    if (endpoint->listener.uses_tls) connection->credentials = tls_equip(&server->tls, http);
    server->service->connections += connection->admission != ADMIT_MONITORING;
    places_arrive(&server->places, &connection->occupant, socket);
    return connection;
}

static void close_connection(Server *server, Connection *connection) {
    if (!connection) return;
    credentials_release(connection->credentials);
    connection_leave_sessions(connection);
    places_depart(&connection->occupant);
    server->service->connections -= connection->admission != ADMIT_MONITORING;
    connections_remove(&server->connections, connection);
    free(connection);
}

static void on_connection(void *context, struct MHD_Connection *http, void **socket_context,
                          enum MHD_ConnectionNotificationCode event) {
    Endpoint *endpoint = context;
    if (event != MHD_CONNECTION_NOTIFY_STARTED) {
        close_connection(endpoint->server, *socket_context);
        return;
    }
    *socket_context = open_connection(endpoint, http);
    sem_post(&endpoint->opened);
}

static Connection *connection_of(struct MHD_Connection *http) {
    return MHD_get_connection_info(http, MHD_CONNECTION_INFO_SOCKET_CONTEXT)->socket_context;
}

static void *on_request_line(void *context, const char *target, struct MHD_Connection *http) {
    (void)target;
    const Service *service = context;
    Connection *connection = connection_of(http);
    if (connection)
        connection_enter(connection, AWAITING_HEADERS,
                         seconds_from_now(service->options->header_timeout));
    return NULL;
}

// Called for the headers, for each piece of the body, and once more at its end.
static enum MHD_Result on_request(void *service, struct MHD_Connection *http, const char *path,
                                  const char *method, const char *version, const char *piece,
                                  size_t *piece_bytes, void **request_context) {
    (void)version;
    Exchange *exchange = *request_context;
    bool goes_on = false;
    if (!exchange) {
        Connection *connection = connection_of(http);
        *request_context = exchange =
            connection ? exchange_create(service, connection, path) : NULL;
        goes_on = exchange && exchange_begin(exchange, method);
    } else if (*piece_bytes > 0) {
        goes_on = exchange_receive(exchange, piece, *piece_bytes);
        *piece_bytes = 0;
    } else {
        goes_on = exchange_finish(exchange);
    }
    return goes_on ? MHD_YES : MHD_NO;
}

static bool refuse_late_headers(const Service *service, const Connection *connection) {
    if (!connection->is_overdue || connection->stage != AWAITING_HEADERS) return false;
    Reply reply = {0};
    reply_set_error(&reply, fail(STATUS_TIMEOUT, "the headers took over %zu s (--header-timeout)",
                                 service->options->header_timeout));
    connection_interrupt(connection, reply.code, service->epoch, &reply.body.text);
    body_free(&reply.body);
    return true;
}

static void on_completion(void *context, struct MHD_Connection *http, void **request_context,
                          enum MHD_RequestTerminationCode how) {
    const Service *service = context;
    const Options *options = service->options;
    Connection *connection = connection_of(http);
    Exchange *exchange = *request_context;
    if (!connection) return;
    bool is_still_sending =
        exchange ? exchange_interrupt(exchange) : refuse_late_headers(service, connection);
    if (exchange) {
        is_still_sending |= exchange->refused_early && how == MHD_REQUEST_TERMINATED_COMPLETED_OK;
        exchange_destroy(exchange);
    }
    *request_context = NULL;
    connection_limit_silence(connection, 0);
    // A stranger does not get to keep a connection for long.
    const bool is_stranger = options->tenants && !connection->occupant.account;
    const size_t timeout = is_stranger ? options->header_timeout : options->idle_timeout;
    connection_enter(
        connection, AWAITING_REQUEST,
        !is_stranger && connection_has_session(connection) ? NEVER : seconds_from_now(timeout));
    if (is_still_sending) socket_linger(connection->socket, connection->is_overdue);
}

// The library's own decoding would turn %2F into a separator, and end a name at %00.
static size_t keep_escapes(void *context, struct MHD_Connection *connection, char *text) {
    (void)context;
    (void)connection;
    return strlen(text);
}

// Waiting for it keeps a flood in the kernel's backlog. A daemon that drops one does not say so.
static void hand_over(void *context, int socket, const struct sockaddr *peer, socklen_t length) {
    Endpoint *endpoint = context;
    const bool is_crowded = endpoint->server->service->connections >= FEW_CONNECTIONS;
    struct MHD_Daemon *daemon = endpoint->daemons[is_crowded ? FOR_A_CROWD : FOR_FEW];
    const struct timespec deadline = clock_timespec(clock_now() + 100 * MILLISECOND);
    if (MHD_add_connection(daemon, socket, peer, length) == MHD_YES)
        sem_clockwait(&endpoint->opened, CLOCK_MONOTONIC, &deadline);
}

static struct MHD_Daemon *start_daemon(Endpoint *endpoint, size_t memory) {
    Service *service = endpoint->server->service;
    const size_t limit = places_most_connections(&endpoint->server->places);
    const bool uses_tls = endpoint->listener.uses_tls;
    const struct MHD_OptionItem tls[] = {
        {uses_tls ? MHD_OPTION_HTTPS_MEM_CERT : MHD_OPTION_END, 0,
         endpoint->server->tls.certificate.data},
        {MHD_OPTION_HTTPS_MEM_KEY, 0, endpoint->server->tls.key.data},
        {MHD_OPTION_HTTPS_PRIORITIES, 0, "NORMAL:-VERS-TLS1.0:-VERS-TLS1.1"},
        {MHD_OPTION_END}};
    const unsigned flags = MHD_USE_THREAD_PER_CONNECTION | MHD_USE_POLL_INTERNAL_THREAD |
                           MHD_USE_ITC | MHD_USE_NO_LISTEN_SOCKET;
    // clang-format off
    return MHD_start_daemon(
        flags | (uses_tls ? MHD_USE_TLS : 0), 0, NULL, NULL, on_request, service,
        MHD_OPTION_CONNECTION_LIMIT, (unsigned)min_size(limit, INT32_MAX),
        MHD_OPTION_CONNECTION_MEMORY_LIMIT, memory,
        MHD_OPTION_NOTIFY_CONNECTION, on_connection, endpoint,
        MHD_OPTION_URI_LOG_CALLBACK, on_request_line, service,
        MHD_OPTION_NOTIFY_COMPLETED, on_completion, service,
        MHD_OPTION_UNESCAPE_CALLBACK, keep_escapes, NULL,
        MHD_OPTION_ARRAY, tls,
        MHD_OPTION_END);
    // clang-format on
}

static Status start_endpoint(Endpoint *endpoint) {
    sem_init(&endpoint->opened, 0, 0);
    for (size_t i = 0; i < DAEMON_COUNT; i++) {
        endpoint->daemons[i] = start_daemon(endpoint, connection_memory[i]);
        if (!endpoint->daemons[i])
            return fail(STATUS_UNAVAILABLE, "cannot serve on %s", endpoint->listener.url);
    }
    endpoint->acceptor = (Acceptor){endpoint->listener.socket, hand_over, endpoint};
    return acceptor_start(&endpoint->acceptor);
}

static Status add_endpoint(Server *server, const char *address, bool is_for_monitoring) {
    const Options *options = server->service->options;
    Endpoint *endpoint = &server->endpoints[server->count++];
    *endpoint = (Endpoint){.server = server, .is_for_monitoring = is_for_monitoring};
    return listener_open(&endpoint->listener, address,
                         is_for_monitoring || options->no_auth || options->tenants,
                         options->tls_cert && !is_for_monitoring, options->socket_mode);
}

// The usual soft limit, 1,024 files, is below the default limit on connections. Returns the new
// one.
static size_t raise_file_limit(void) {
    struct rlimit files;
    if (getrlimit(RLIMIT_NOFILE, &files) != 0) return SIZE_MAX;
    const struct rlimit raised = {files.rlim_max, files.rlim_max};
    return setrlimit(RLIMIT_NOFILE, &raised) == 0 ? raised.rlim_cur : files.rlim_cur;
}

Status server_start(Server *server, Service *service) {
    const Options *options = service->options;
    *server = (Server){.service = service,
                       .connections = {PTHREAD_MUTEX_INITIALIZER, PTHREAD_COND_INITIALIZER}};
    TRY(tls_open(&server->tls, options));
    places_init(&server->places, options->max_connections, raise_file_limit());
    for (size_t i = 0; i < options->listen.count; i++)
        TRY(add_endpoint(server, options->listen.items[i], false));
    if (options->metrics_listen) TRY(add_endpoint(server, options->metrics_listen, true));
    for (size_t i = 0; i < server->count; i++) TRY(start_endpoint(&server->endpoints[i]));
    for (size_t i = 0; i < server->count; i++)
        log_line("%slistening on %s", server->endpoints[i].is_for_monitoring ? "metrics: " : "",
                 server->endpoints[i].listener.url);
    return STATUS_OK;
}

void server_stop(Server *server) {
    for (size_t i = 0; i < server->count; i++) acceptor_stop(&server->endpoints[i].acceptor);
    // libmicrohttpd 0.9.75 crashes if it reads a malformed request while it is stopping.
    connections_close(&server->connections);
    for (size_t i = 0; i < server->count; i++) {
        for (size_t k = 0; k < DAEMON_COUNT; k++)
            if (server->endpoints[i].daemons[k]) MHD_stop_daemon(server->endpoints[i].daemons[k]);
        listener_close(&server->endpoints[i].listener);
    }
    tls_close(&server->tls);
}
