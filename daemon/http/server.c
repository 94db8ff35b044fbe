#include "daemon/http/server.h"

#include "daemon/http/exchange.h"
#include "daemon/log.h"

#include <microhttpd.h>
#include <string.h>
#include <sys/resource.h>

enum {
    // The library clears all of this after each request, and reads half of it at a time: more
    // slows small requests, and less slows uploads.
    CONNECTION_MEMORY = 128 << 10,
    IDLE_SECONDS = 300,
    // Connections past the limit, which get one quick answer.
    RESERVE_CONNECTIONS = 64,
    RESERVE_IDLE_SECONDS = 2,
};

static int connection_socket(struct MHD_Connection *connection) {
    return MHD_get_connection_info(connection, MHD_CONNECTION_INFO_CONNECTION_FD)->connect_fd;
}

// A connection's context points to one of these.
static Admission admissions[] = {ADMIT_LOCAL, ADMIT_REMOTE, ADMIT_MONITORING, ADMIT_PROBES};

static Admission admit(const Endpoint *endpoint, struct MHD_Connection *connection) {
    Service *service = endpoint->service;
    if (endpoint->is_for_monitoring) return ADMIT_MONITORING;
    if (service->connections++ < service->options->max_connections)
        return socket_has_local_peer(connection_socket(connection)) ? ADMIT_LOCAL : ADMIT_REMOTE;
    service->connections--;
    MHD_set_connection_option(connection, MHD_CONNECTION_OPTION_TIMEOUT,
                              (unsigned)RESERVE_IDLE_SECONDS);
    return ADMIT_PROBES;
}

static void on_connection(void *context, struct MHD_Connection *connection, void **socket_context,
                          enum MHD_ConnectionNotificationCode event) {
    const Endpoint *endpoint = context;
    if (event == MHD_CONNECTION_NOTIFY_STARTED)
        *socket_context = &admissions[admit(endpoint, connection)];
    else if (*(const Admission *)*socket_context <= ADMIT_REMOTE)
        endpoint->service->connections--;
}

static Admission admission_of(struct MHD_Connection *connection) {
    const union MHD_ConnectionInfo *info =
        MHD_get_connection_info(connection, MHD_CONNECTION_INFO_SOCKET_CONTEXT);
    return *(const Admission *)info->socket_context;
}

// Called for the headers, for each piece of the body, and once more at its end.
static enum MHD_Result on_request(void *context, struct MHD_Connection *connection,
                                  const char *path, const char *method, const char *version,
                                  const char *piece, size_t *piece_bytes, void **request_context) {
    (void)version;
    const Endpoint *endpoint = context;
    Exchange *exchange = *request_context;
    bool goes_on = false;
    if (!exchange) {
        *request_context = exchange = exchange_create(endpoint->service, connection, path);
        goes_on = exchange && exchange_begin(exchange, method, admission_of(connection));
    } else if (*piece_bytes > 0) {
        goes_on = exchange_receive(exchange, piece, *piece_bytes);
        *piece_bytes = 0;
    } else {
        goes_on = exchange_finish(exchange);
    }
    return goes_on ? MHD_YES : MHD_NO;
}

static void on_completion(void *context, struct MHD_Connection *connection, void **request_context,
                          enum MHD_RequestTerminationCode how) {
    (void)context;
    Exchange *exchange = *request_context;
    if (!exchange) return;
    const bool is_still_sending =
        exchange->refused_early && how == MHD_REQUEST_TERMINATED_COMPLETED_OK;
    exchange_destroy(exchange);
    *request_context = NULL;
    if (is_still_sending) socket_linger(connection_socket(connection));
}

// The library's own decoding would turn %2F into a separator, and end a name at %00.
static size_t keep_escapes(void *context, struct MHD_Connection *connection, char *text) {
    (void)context;
    (void)connection;
    return strlen(text);
}

static Status start_endpoint(Endpoint *endpoint) {
    const size_t limit =
        endpoint->is_for_monitoring ? 0 : endpoint->service->options->max_connections;
    // clang-format off
    endpoint->daemon = MHD_start_daemon(
        MHD_USE_THREAD_PER_CONNECTION | MHD_USE_POLL_INTERNAL_THREAD | MHD_USE_ITC, 0, NULL, NULL,
        on_request, endpoint,
        MHD_OPTION_LISTEN_SOCKET, endpoint->listener.socket,
        MHD_OPTION_CONNECTION_LIMIT, (unsigned)(limit + RESERVE_CONNECTIONS),
        MHD_OPTION_CONNECTION_MEMORY_LIMIT, (size_t)CONNECTION_MEMORY,
        MHD_OPTION_CONNECTION_TIMEOUT, (unsigned)IDLE_SECONDS,
        MHD_OPTION_NOTIFY_CONNECTION, on_connection, endpoint,
        MHD_OPTION_NOTIFY_COMPLETED, on_completion, NULL,
        MHD_OPTION_UNESCAPE_CALLBACK, keep_escapes, NULL,
        MHD_OPTION_END);
    // clang-format on
    if (!endpoint->daemon)
        return fail(STATUS_UNAVAILABLE, "cannot serve on %s", endpoint->listener.url);
    endpoint->listener.socket = -1; // the library closes it
    return STATUS_OK;
}

static Status add_endpoint(Server *server, Service *service, const char *address,
                           bool is_for_monitoring) {
    Endpoint *endpoint = &server->endpoints[server->count++];
    *endpoint = (Endpoint){.service = service, .is_for_monitoring = is_for_monitoring};
    return listener_open(&endpoint->listener, address,
                         is_for_monitoring || service->options->no_auth);
}

// The usual soft limit, 1,024 files, is below the default limit on connections.
static void raise_file_limit(void) {
    struct rlimit files;
    if (getrlimit(RLIMIT_NOFILE, &files) != 0) return;
    files.rlim_cur = files.rlim_max;
    setrlimit(RLIMIT_NOFILE, &files);
}

Status server_start(Server *server, Service *service) {
    const Options *options = service->options;
    server->count = 0;
    raise_file_limit();
    for (size_t i = 0; i < options->listen.count; i++)
        TRY(add_endpoint(server, service, options->listen.items[i], false));
    if (options->metrics_listen) TRY(add_endpoint(server, service, options->metrics_listen, true));
    for (size_t i = 0; i < server->count; i++) TRY(start_endpoint(&server->endpoints[i]));
    for (size_t i = 0; i < server->count; i++)
        log_line("%slistening on %s", server->endpoints[i].is_for_monitoring ? "metrics: " : "",
                 server->endpoints[i].listener.url);
    return STATUS_OK;
}

void server_stop(Server *server) {
    for (size_t i = 0; i < server->count; i++) {
        if (server->endpoints[i].daemon) MHD_stop_daemon(server->endpoints[i].daemon);
        listener_close(&server->endpoints[i].listener);
    }
}
