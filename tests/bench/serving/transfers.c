// transfers PORT up|down BYTES STRIPES REPEATS
// Moves the tensor "bulk" over that many connections, and prints each repeat's seconds as JSON.
// PORT 0 is a plain socket, which keeps what it receives.
#include "daemon/system/clock.h"
#include "tests/bench/serving/wire.h"

#include <pthread.h>
#include <stdbool.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

enum { MAX_STRIPES = 64, HEAD_ROOM = 256, REPLY_ROOM = 4096 };

typedef struct {
    pthread_t thread;
    int socket;
    size_t offset;
    Bytes part;
} Stripe;

static void upload(int socket, const char *head, Bytes body) {
    char reply[REPLY_ROOM];
    wire_call(socket, head, body, (Bytes){reply, sizeof reply});
}

static void *put(void *argument) {
    const Stripe *stripe = argument;
    char head[HEAD_ROOM];
    snprintf(head, sizeof head, "PUT /v2/tensors/bulk?format=raw&datatype=UINT8&shape=%zu HTTP/1.1",
             stripe->part.size);
    upload(stripe->socket, head, stripe->part);
    return NULL;
}

static void *patch(void *argument) {
    const Stripe *stripe = argument;
    char head[HEAD_ROOM];
    snprintf(head, sizeof head, "PATCH /v2/tensors/part?offset=%zu HTTP/1.1", stripe->offset);
    upload(stripe->socket, head, stripe->part);
    return NULL;
}

static void *get(void *argument) {
    const Stripe *stripe = argument;
    char head[HEAD_ROOM];
    snprintf(head, sizeof head, "GET /v2/tensors/bulk?format=raw HTTP/1.1\r\nRange: bytes=%zu-%zu",
             stripe->offset, stripe->offset + stripe->part.size - 1);
    require(wire_call(stripe->socket, head, (Bytes){0}, stripe->part) == stripe->part.size,
            "the reply is short");
    return NULL;
}

static void side_by_side(void *(*move)(void *), Stripe *stripes, size_t count) {
    for (size_t i = 0; i < count; i++)
        require(pthread_create(&stripes[i].thread, NULL, move, &stripes[i]) == 0, "no thread");
    for (size_t i = 0; i < count; i++) pthread_join(stripes[i].thread, NULL);
}

// All that a client does for it: make the tensor, fill it in, and publish it.
static void upload_in_stripes(Stripe *stripes, size_t count, size_t size) {
    char head[HEAD_ROOM];
    char destination[] = "{\"to\":\"bulk\"}";
    snprintf(head, sizeof head, "PUT /v2/tensors/part?datatype=UINT8&shape=%zu&fill=0 HTTP/1.1",
             size);
    upload(stripes->socket, head, (Bytes){0});
    side_by_side(patch, stripes, count);
    upload(stripes->socket, "POST /v2/tensors/part/move HTTP/1.1",
           (Bytes){destination, strlen(destination)});
}

static void connect_stripes(Stripe *stripes, size_t count, int port, Bytes whole) {
    for (size_t i = 0; i < count; i++) {
        const size_t start = whole.size * i / count;
        const size_t end = whole.size * (i + 1) / count;
        stripes[i] = (Stripe){.socket = wire_connect(port),
                              .offset = start,
                              .part = {whole.data + start, end - start}};
    }
}

int main(int argc, char **argv) {
    require(argc == 6, "usage: transfers PORT up|down BYTES STRIPES REPEATS");
    const bool up = strcmp(argv[2], "up") == 0;
    const size_t size = count_argument(argv[3]);
    const size_t count = count_argument(argv[4]);
    const size_t repeats = count_argument(argv[5]);
    require(count > 0 && count <= MAX_STRIPES && count <= size, "STRIPES is out of range");
    int port = (int)count_argument(argv[1]);
    if (!port) port = wire_start_plain_server(bytes_touched(size), up ? 0 : size);

    Stripe stripes[MAX_STRIPES];
    connect_stripes(stripes, count, port, bytes_touched(size));
    printf("[");
    for (size_t i = 0; i < repeats; i++) {
        const Nanoseconds start = clock_now();
        if (up && count > 1)
            upload_in_stripes(stripes, count, size);
        else
            side_by_side(up ? put : get, stripes, count);
        printf("%s%g", i ? "," : "", (double)(clock_now() - start) / SECOND);
    }
    puts("]");
    return EXIT_SUCCESS;
}
