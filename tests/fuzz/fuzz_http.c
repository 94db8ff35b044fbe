// Whole requests to a daemon of the fuzzer's own, for what the routes parse: headers, queries,
// definitions and programs. Requests are parted by "|", and get their version and length here.
#include "daemon/http/server.h"
#include "tests/fuzz/fuzz.h"
#include "tests/fuzz/small_service.h"

#include <errno.h>
#include <poll.h>
#include <string.h>
#include <sys/socket.h>
#include <unistd.h>

// For a request that waits, or repeats without end.
enum { PATIENCE_MILLISECONDS = 50 };

static const char *find(const char *text, const char *end, const char *wanted) {
    const char *found = memmem(text, (size_t)(end - text), wanted, strlen(wanted));
    return found ? found : end;
}

static void compose(Text *request, const char *text, const char *end) {
    const char *head_end = find(text, end, "\n\n");
    const char *line_end = find(text, head_end, "\n");
    const char *body = head_end == end ? end : head_end + 2;
    text_append(request, text, (size_t)(line_end - text));
    text_append_string(request, " HTTP/1.1");
    text_append(request, line_end, (size_t)(head_end - line_end));
    if (find(text, head_end, "Transfer-Encoding") == head_end)
        text_printf(request, "\nContent-Length: %td", end - body);
    text_append_string(request, "\n\n");
    text_append(request, body, (size_t)(end - body));
}

static int connect_to(const Server *server) {
    struct sockaddr_storage address;
    socklen_t length = sizeof address;
    require(getsockname(server->endpoints[0].listener.socket, (struct sockaddr *)&address,
                        &length) == 0);
    const int client = socket(AF_INET, SOCK_STREAM, 0);
    // A reset leaves no port waiting.
    setsockopt(client, SOL_SOCKET, SO_LINGER, &(struct linger){1, 0}, sizeof(struct linger));
    // libFuzzer's timer may interrupt it.
    while (connect(client, (struct sockaddr *)&address, length) != 0 && errno != EISCONN)
        require(errno == EINTR);
    return client;
}

static void exchange(const Server *server, const Text *request) {
    struct pollfd client = {.fd = connect_to(server), .events = POLLIN};
    char reply[4096] = "";
    send(client.fd, request->data, request->size, MSG_NOSIGNAL);
    if (poll(&client, 1, PATIENCE_MILLISECONDS) > 0) recv(client.fd, reply, sizeof reply - 1, 0);
    require(strncmp(reply, "HTTP/1.1 500", strlen("HTTP/1.1 500")) != 0);
    close(client.fd);
}

void fuzz(char *text, size_t size) {
    Service service;
    Server server;
    require(small_service_open(&service, NULL) == STATUS_OK);
    require(server_start(&server, &service) == STATUS_OK);
    for (const char *start = text, *end = NULL; start < text + size; start = end + 1) {
        end = find(start, text + size, "|");
        Text request = {0};
        compose(&request, start, end);
        exchange(&server, &request);
        text_free(&request);
    }
    tenant_release_waiters(&service.accounts.anonymous->tenant);
    server_stop(&server);
    service_close(&service);
}
