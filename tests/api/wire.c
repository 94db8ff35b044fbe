#include "tests/api/wire.h"

#include "tests/api/api.h"

#include <netinet/in.h>
#include <sys/socket.h>
#include <sys/time.h>

int wire_connect(void) {
    const struct sockaddr_in address = {.sin_family = AF_INET,
                                        .sin_port = htons((uint16_t)tensord.port),
                                        .sin_addr = {htonl(INADDR_LOOPBACK)}};
    const struct timeval patience = {.tv_sec = 30};
    const int connection = socket(AF_INET, SOCK_STREAM, 0);
    if (connection < 0) fail_test("out of sockets");
    setsockopt(connection, SOL_SOCKET, SO_RCVTIMEO, &patience, sizeof patience);
    setsockopt(connection, SOL_SOCKET, SO_SNDTIMEO, &patience, sizeof patience);
    assert_int_equal(connect(connection, (const struct sockaddr *)&address, sizeof address), 0);
    return connection;
}

void wire_send(int socket, const void *bytes, size_t size) {
    assert_int_equal(send(socket, bytes, size, MSG_NOSIGNAL), size);
}

int wire_request(const char *line, const char *headers) {
    const char *head = format("%s HTTP/1.1\r\nHost: 127.0.0.1\r\n%s\r\n", line, headers);
    const int socket = wire_connect();
    wire_send(socket, head, strlen(head));
    return socket;
}

int wire_start_upload(const char *line, const char *headers, size_t size) {
    const int socket = wire_request(
        line, format("%sContent-Length: %zu\r\nExpect: 100-continue\r\n", headers, size));
    assert_int_equal(wire_status(socket), 100);
    return socket;
}

int wire_status(int socket) {
    char head[2048] = {0};
    for (size_t size = 0; !strstr(head, "\r\n\r\n"); size++)
        if (size + 1 == sizeof head || recv(socket, head + size, 1, 0) != 1) return 0;
    return (int)strtol(head + strlen("HTTP/1.1 "), NULL, 10);
}

void wire_receive(int socket, void *bytes, size_t size) {
    assert_int_equal(recv(socket, bytes, size, MSG_WAITALL), size);
}
