#include "tests/bench/serving/wire.h"

#include <netinet/in.h>
#include <netinet/tcp.h>
#include <pthread.h>
#include <stdbool.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/socket.h>
#include <unistd.h>

enum { HEAD_ROOM = 2048 };

void require(int condition, const char *what) {
    if (condition) return;
    fprintf(stderr, "%s\n", what);
    _exit(EXIT_FAILURE);
}

size_t count_argument(const char *text) {
    char *end = NULL;
    const size_t count = strtoull(text, &end, 10);
    require(end != text && !*end, "an argument is not a whole number");
    return count;
}

Bytes bytes_touched(size_t size) {
    char *data = malloc(size);
    require(data != NULL, "out of memory");
    return (Bytes){memset(data, 1, size), size};
}

static struct sockaddr_in loopback(int port) {
    return (struct sockaddr_in){.sin_family = AF_INET,
                                .sin_port = htons((uint16_t)port),
                                .sin_addr = {htonl(INADDR_LOOPBACK)}};
}

static int without_delay(int socket) {
    const int on = 1;
    require(setsockopt(socket, IPPROTO_TCP, TCP_NODELAY, &on, sizeof on) == 0, "no socket");
    return socket;
}

int wire_connect(int port) {
    const struct sockaddr_in address = loopback(port);
    const int connection = without_delay(socket(AF_INET, SOCK_STREAM, 0));
    require(connect(connection, (const struct sockaddr *)&address, sizeof address) == 0,
            "cannot connect");
    return connection;
}

void wire_send(int socket, const char *head, Bytes body) {
    char text[HEAD_ROOM];
    const int length = snprintf(
        text, sizeof text, "%s\r\nHost: 127.0.0.1\r\nContent-Length: %zu\r\n\r\n", head, body.size);
    require(length < HEAD_ROOM, "the request's head is too long");
    struct iovec parts[] = {{text, (size_t)length}, {body.data, body.size}};
    const struct msghdr message = {.msg_iov = parts, .msg_iovlen = 2};
    require(sendmsg(socket, &message, MSG_NOSIGNAL) == length + (ssize_t)body.size,
            "the connection closed while sending");
}

// `head` gets the head and the start of the body. False if the peer closed the connection first.
static bool receive_message(int socket, char head[HEAD_ROOM], Bytes *body) {
    size_t size = 0;
    const char *blank = NULL;
    while (!blank) {
        const ssize_t got = recv(socket, head + size, HEAD_ROOM - 1 - size, 0);
        if (got <= 0) return false;
        size += (size_t)got;
        head[size] = '\0';
        blank = strstr(head, "\r\n\r\n");
    }
    const char *field = strstr(head, "\nContent-Length:");
    const size_t length = field ? strtoull(strchr(field, ':') + 1, NULL, 10) : 0;
    const size_t early = size - (size_t)(blank + 4 - head);
    require(early <= length && length <= body->size, head);
    memcpy(body->data, blank + 4, early);
    body->size = length;
    return early == length || recv(socket, body->data + early, length - early, MSG_WAITALL) ==
                                  (ssize_t)(length - early);
}

size_t wire_receive(int socket, Bytes room) {
    char reply[HEAD_ROOM];
    require(receive_message(socket, reply, &room), "the connection closed before the reply");
    require(strncmp(reply, "HTTP/1.1 20", strlen("HTTP/1.1 20")) == 0, reply);
    return room.size;
}

size_t wire_call(int socket, const char *head, Bytes body, Bytes room) {
    wire_send(socket, head, body);
    return wire_receive(socket, room);
}

static struct {
    int listener;
    Bytes memory;
    size_t reply_size;
} plain;

// Each connection has a thread, and all share the memory, whose contents mean nothing.
static void *serve_plainly(void *unused) {
    const int connection = without_delay(accept(plain.listener, NULL, NULL));
    pthread_t next;
    require(pthread_create(&next, NULL, serve_plainly, NULL) == 0, "cannot start a thread");
    char head[HEAD_ROOM];
    for (Bytes body = plain.memory; receive_message(connection, head, &body); body = plain.memory)
        wire_send(connection, "HTTP/1.1 200 OK", (Bytes){plain.memory.data, plain.reply_size});
    return unused;
}

int wire_start_plain_server(Bytes memory, size_t reply_size) {
    struct sockaddr_in address = loopback(0);
    socklen_t length = sizeof address;
    plain.listener = socket(AF_INET, SOCK_STREAM, 0);
    plain.memory = memory;
    plain.reply_size = reply_size;
    pthread_t thread;
    require(bind(plain.listener, (struct sockaddr *)&address, length) == 0 &&
                listen(plain.listener, SOMAXCONN) == 0 &&
                getsockname(plain.listener, (struct sockaddr *)&address, &length) == 0 &&
                pthread_create(&thread, NULL, serve_plainly, NULL) == 0,
            "cannot start the plain server");
    return ntohs(address.sin_port);
}
