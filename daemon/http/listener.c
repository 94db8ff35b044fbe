#include "daemon/http/listener.h"

#include "daemon/system/clock.h"
#include "protocol/number_text.h"
#include "protocol/text.h"

#include <errno.h>
#include <netdb.h>
#include <netinet/in.h>
#include <poll.h>
#include <string.h>
#include <sys/socket.h>
#include <sys/stat.h>
#include <sys/un.h>
#include <unistd.h>

#define UNIX_PREFIX "unix:"
#define LINGER (5 * SECOND)

typedef union {
    struct sockaddr any;
    struct sockaddr_in v4;
    struct sockaddr_in6 v6;
    struct sockaddr_un local;
} Address;

static bool is_local(const Address *address) {
    if (address->any.sa_family == AF_INET)
        return ntohl(address->v4.sin_addr.s_addr) >> 24 == IN_LOOPBACKNET;
    if (address->any.sa_family != AF_INET6) return address->any.sa_family == AF_UNIX;
    const struct in6_addr *v6 = &address->v6.sin6_addr;
    return IN6_IS_ADDR_LOOPBACK(v6) ||
           (IN6_IS_ADDR_V4MAPPED(v6) && v6->s6_addr[12] == IN_LOOPBACKNET);
}

static Status fail_system(void) {
    char cause[128];
    return fail(STATUS_UNAVAILABLE, "%s", strerror_r(errno, cause, sizeof cause));
}

static Status bind_and_listen(Listener *listener, const Address *address, socklen_t length,
                              unsigned mode) {
    const int on = 1;
    listener->socket =
        socket(address->any.sa_family, SOCK_STREAM | SOCK_CLOEXEC | SOCK_NONBLOCK, 0);
    if (listener->socket < 0) return fail_system();
    setsockopt(listener->socket, SOL_SOCKET, SO_REUSEADDR, &on, sizeof on);
    if (bind(listener->socket, &address->any, length) != 0) return fail_system();
    // Nobody can connect yet.
    if (mode && chmod(address->local.sun_path, mode) != 0) return fail_system();
    return listen(listener->socket, SOMAXCONN) == 0 ? STATUS_OK : fail_system();
}

// A daemon that was killed leaves its socket file behind.
static void remove_if_abandoned(const Address *address) {
    struct stat file;
    if (lstat(address->local.sun_path, &file) != 0 || !S_ISSOCK(file.st_mode)) return;
    const int probe = socket(AF_UNIX, SOCK_STREAM | SOCK_CLOEXEC | SOCK_NONBLOCK, 0);
    if (probe < 0) return;
    if (connect(probe, &address->any, sizeof address->local) != 0 && errno == ECONNREFUSED)
        unlink(address->local.sun_path);
    close(probe);
}

static Status open_unix(Listener *listener, const char *path, unsigned mode) {
    Address address = {.local.sun_family = AF_UNIX};
    if (!*path || strlen(path) >= sizeof address.local.sun_path)
        return fail(STATUS_BAD_PARAMETER, "the path must have 1 to %zu bytes",
                    sizeof address.local.sun_path - 1);
    memcpy(address.local.sun_path, path, strlen(path) + 1);
    remove_if_abandoned(&address);
    TRY(bind_and_listen(listener, &address, sizeof address.local, mode));
    listener->path = path;
    snprintf(listener->url, sizeof listener->url, UNIX_PREFIX "%s", path);
    return STATUS_OK;
}

static Status resolve(const char *text, Address *address, socklen_t *length) {
    const char *colon = strrchr(text, ':');
    const char *end = text + strlen(text);
    uint64_t port = 0;
    if (!colon || colon == text || number_parse_uint64(colon + 1, end, &port) != end ||
        port > UINT16_MAX)
        return fail(STATUS_BAD_PARAMETER, "an address is HOST:PORT or unix:PATH");
    const bool bracketed = *text == '[' && colon[-1] == ']';
    char host[MAX_ADDRESS];
    snprintf(host, sizeof host, "%.*s", (int)(colon - text) - 2 * bracketed, text + bracketed);
    const struct addrinfo hints = {.ai_socktype = SOCK_STREAM, .ai_flags = AI_NUMERICSERV};
    struct addrinfo *found = NULL;
    const int error = getaddrinfo(host, colon + 1, &hints, &found);
    if (error != 0) return fail(STATUS_BAD_PARAMETER, "%s", gai_strerror(error));
    *length = found->ai_addrlen;
    memcpy(address, found->ai_addr, *length);
    freeaddrinfo(found);
    return STATUS_OK;
}

static Status open_tcp(Listener *listener, const char *text, bool may_leave_loopback) {
    Address address = {0};
    socklen_t length = 0;
    TRY(resolve(text, &address, &length));
    if (!may_leave_loopback && !is_local(&address))
        return fail(STATUS_FORBIDDEN,
                    "that is beyond loopback, where anyone who can connect could "
                    "read and change every tensor; use --tenants, or accept that with --no-auth");
    TRY(bind_and_listen(listener, &address, length, 0));
    if (getsockname(listener->socket, &address.any, &length) != 0) return fail_system();
    const in_port_t port =
        address.any.sa_family == AF_INET ? address.v4.sin_port : address.v6.sin6_port;
    snprintf(listener->url, sizeof listener->url, "http%s://%.*s:%d", listener->uses_tls ? "s" : "",
             (int)(strrchr(text, ':') - text), text, ntohs(port));
    return STATUS_OK;
}

Status listener_open(Listener *listener, const char *address, bool may_leave_loopback,
                     bool tcp_uses_tls, unsigned unix_mode) {
    const bool is_unix = starts_with(address, UNIX_PREFIX);
    *listener = (Listener){.socket = -1, .uses_tls = tcp_uses_tls && !is_unix};
    const Status status = is_unix ? open_unix(listener, address + strlen(UNIX_PREFIX), unix_mode)
                                  : open_tcp(listener, address, may_leave_loopback);
    return status_about(status, "cannot listen on", address);
}

void listener_close(Listener *listener) {
    if (listener->socket >= 0) close(listener->socket);
    if (listener->path) unlink(listener->path);
}

bool socket_has_local_peer(int socket) {
    Address address = {0};
    socklen_t length = sizeof address;
    return getpeername(socket, &address.any, &length) == 0 && is_local(&address);
}

PeerState socket_peer_state(int socket) {
    struct pollfd watched = {.fd = socket, .events = POLLRDHUP};
    if (poll(&watched, 1, 0) <= 0) return PEER_PRESENT;
    if (watched.revents != POLLRDHUP) return PEER_GONE;
    int domain = 0;
    socklen_t length = sizeof domain;
    getsockopt(socket, SOL_SOCKET, SO_DOMAIN, &domain, &length);
    return domain == AF_UNIX ? PEER_PRESENT : PEER_SILENT;
}

void socket_turn_away(int socket) {
    char discarded[64 << 10];
    shutdown(socket, SHUT_RDWR);
    while (recv(socket, discarded, sizeof discarded, MSG_DONTWAIT) > 0) continue;
}

void socket_linger(int socket, bool is_shut) {
    char discarded[64 << 10];
    struct pollfd watched = {.fd = socket, .events = POLLIN};
    const Nanoseconds deadline = clock_now() + LINGER;
    if (is_shut) clock_sleep(LINGER / 10);
    shutdown(socket, SHUT_WR);
    for (Nanoseconds left = LINGER; left > 0; left = deadline - clock_now())
        if (poll(&watched, 1, (int)(left / MILLISECOND)) <= 0 ||
            recv(socket, discarded, sizeof discarded, 0) <= 0)
            return;
}
