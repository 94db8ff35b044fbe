#include "daemon/http/connection.h"

#include <gnutls/gnutls.h>
#include <microhttpd.h>
#include <netinet/in.h>
#include <netinet/tcp.h>
#include <sys/ioctl.h>
#include <sys/socket.h>
#include <utlist.h>

enum { LEAST_BYTES_PER_MILLISECOND = 64 };

bool connections_add(Connections *connections, Connection *connection) {
    pthread_mutex_lock(&connections->mutex);
    const bool is_open = !connections->is_closed;
    if (is_open) DL_APPEND(connections->list, connection);
    pthread_mutex_unlock(&connections->mutex);
    return is_open;
}

void connections_remove(Connections *connections, Connection *connection) {
    pthread_mutex_lock(&connections->mutex);
    DL_DELETE(connections->list, connection);
    if (!connections->list) pthread_cond_signal(&connections->emptied);
    pthread_mutex_unlock(&connections->mutex);
}

void connections_close(Connections *connections) {
    pthread_mutex_lock(&connections->mutex);
    connections->is_closed = true;
    for (const Connection *each = connections->list; each; each = each->next)
        shutdown(each->socket, SHUT_RDWR);
    while (connections->list) pthread_cond_wait(&connections->emptied, &connections->mutex);
    pthread_mutex_unlock(&connections->mutex);
}

static bool has_been_silent(Connection *connection, Nanoseconds now) {
    Silence *silence = &connection->silence;
    const Nanoseconds limit = silence->limit;
    if (limit == 0) return false;
    struct timespec used = {0};
    int queued = 0;
    clock_gettime(silence->thread_clock, &used);
    // In some sandboxes that clock is coarse.
    ioctl(connection->socket, TIOCOUTQ, &queued);
    if (used.tv_nsec != silence->thread_time.tv_nsec || queued != silence->queued_bytes)
        silence->since = now;
    silence->thread_time = used;
    silence->queued_bytes = queued;
    return now - silence->since > limit;
}

void connections_enforce_deadlines(Connections *connections) {
    const Nanoseconds now = clock_now();
    pthread_mutex_lock(&connections->mutex);
    for (Connection *each = connections->list; each; each = each->next) {
        if (each->is_overdue || (now < each->deadline && !has_been_silent(each, now))) continue;
        each->is_overdue = true;
        shutdown(each->socket, each->stage == SENDING ? SHUT_RDWR : SHUT_RD);
    }
    pthread_mutex_unlock(&connections->mutex);
}

void connection_enter(Connection *connection, Stage stage, Nanoseconds deadline) {
    atomic_store_explicit(&connection->stage, stage, memory_order_relaxed);
    atomic_store_explicit(&connection->deadline, deadline, memory_order_relaxed);
}

Nanoseconds transfer_deadline(Nanoseconds start, size_t timeout_seconds, size_t bytes) {
    const size_t milliseconds = min_size(bytes / LEAST_BYTES_PER_MILLISECOND, INT32_MAX);
    return start + (Nanoseconds)timeout_seconds * SECOND + (Nanoseconds)milliseconds * MILLISECOND;
}

// The kernel of a client that is only paused still answers. One that is gone is found in 2 minutes.
static void enable_keepalive(int socket) {
    static const int settings[][3] = {{SOL_SOCKET, SO_KEEPALIVE, 1},
                                      {IPPROTO_TCP, TCP_KEEPIDLE, 60},
                                      {IPPROTO_TCP, TCP_KEEPINTVL, 10},
                                      {IPPROTO_TCP, TCP_KEEPCNT, 6}};
    for (size_t i = 0; i < COUNT_OF(settings); i++)
        setsockopt(socket, settings[i][0], settings[i][1], &settings[i][2], sizeof(int));
}

void connection_keep_session(Connection *connection, Session *session) {
    Session **sessions = connection->sessions;
    if (!sessions[0] && connection->is_tcp) enable_keepalive(connection->socket);
    size_t place = 0;
    while (place + 1 < MAX_CONNECTION_SESSIONS && sessions[place] && sessions[place] != session)
        place++;
    if (sessions[place]) session_detach(sessions[place]);
    memmove((void *)(sessions + 1), (const void *)sessions, place * sizeof *sessions);
    sessions[0] = session;
}

void connection_leave_sessions(Connection *connection) {
    for (size_t i = 0; i < MAX_CONNECTION_SESSIONS && connection->sessions[i]; i++)
        session_detach(connection->sessions[i]);
}

bool connection_has_session(const Connection *connection) {
    bool has_any = false;
    for (size_t i = 0; !has_any && i < MAX_CONNECTION_SESSIONS && connection->sessions[i]; i++) {
        const Slot *slot = &connection->sessions[i]->slot;
        registry_lock(slot->registry);
        has_any = slot->exists;
        registry_unlock(slot->registry);
    }
    return has_any;
}

void connection_limit_silence(Connection *connection, size_t seconds) {
    if (seconds == 0 && !connection->has_silence_limit) return;
    connection->has_silence_limit = seconds > 0;
    MHD_set_connection_option(connection->http, MHD_CONNECTION_OPTION_TIMEOUT, (unsigned)seconds);
    const union MHD_ConnectionInfo *set =
        MHD_get_connection_info(connection->http, MHD_CONNECTION_INFO_CONNECTION_TIMEOUT);
    clockid_t thread_clock = 0;
    pthread_getcpuclockid(pthread_self(), &thread_clock);
    connection->silence.thread_clock = thread_clock;
    connection->silence.since = clock_now();
    connection->silence.limit = set->connection_timeout == 0 ? (Nanoseconds)seconds * SECOND : 0;
}

// Nothing else is waiting to be sent, and this little fits the socket's buffer.
void connection_interrupt(const Connection *connection, unsigned code, const char *epoch,
                          const Text *json) {
    Text reply = {0};
    text_printf(&reply,
                "HTTP/1.1 %u %s\r\nConnection: close\r\nTensord-Epoch: %s\r\n"
                "Content-Type: application/json\r\nContent-Length: %zu\r\n\r\n",
                code, MHD_get_reason_phrase_for(code), epoch, json->size);
    text_append(&reply, json->data, json->size);
    const union MHD_ConnectionInfo *tls =
        MHD_get_connection_info(connection->http, MHD_CONNECTION_INFO_GNUTLS_SESSION);
    if (!reply.failed && tls)
        gnutls_record_send(tls->tls_session, reply.data, reply.size);
    else if (!reply.failed)
        send(connection->socket, reply.data, reply.size, MSG_NOSIGNAL);
    text_free(&reply);
}
