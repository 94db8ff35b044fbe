// calls PORT CLIENTS MILLISECONDS PATH BODY
// Each client posts BODY over its own connection, again and again. Prints the total rate and the
// latencies as JSON. PORT 0 is a plain socket. Each # in PATH and BODY is the client's number.
#include "daemon/system/clock.h"
#include "protocol/text.h"
#include "tests/bench/serving/wire.h"

#include <pthread.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

enum { MAX_CLIENTS = 256, REPLY_ROOM = 4096, PLAIN_REPLY = 128 };

// Bounds the record of latencies: no round trip is quicker.
#define SHORTEST_CALL ((Nanoseconds)2000)

typedef struct {
    pthread_t thread;
    size_t number;
    Nanoseconds *latencies;
    size_t count;
} Client;

static struct {
    int port;
    char head[512];
    const char *body;
    Nanoseconds start, end; // calls before the start only warm up
    size_t most_calls;
} load;

static Text numbered(const char *pattern, size_t number) {
    Text text = {0};
    for (; *pattern; pattern++)
        if (*pattern == '#')
            text_printf(&text, "%zu", number);
        else
            text_append(&text, pattern, 1);
    require(!text.failed, "out of memory");
    return text;
}

static void *call_until_the_end(void *argument) {
    Client *client = argument;
    char reply[REPLY_ROOM];
    const int socket = wire_connect(load.port);
    Text head = numbered(load.head, client->number);
    Text body = numbered(load.body, client->number);
    size_t count = 0;
    for (Nanoseconds before = clock_now(); before < load.end && count < load.most_calls;) {
        wire_call(socket, head.data, (Bytes){body.data, body.size}, (Bytes){reply, sizeof reply});
        const Nanoseconds after = clock_now();
        if (after >= load.start) client->latencies[count++] = after - before;
        before = after;
    }
    client->count = count;
    text_free(&head);
    text_free(&body);
    return NULL;
}

// Returns the number of calls, whose latencies then lie at the start of the array.
static size_t run_clients(size_t count, Nanoseconds *latencies) {
    Client clients[MAX_CLIENTS];
    for (size_t i = 0; i < count; i++) {
        clients[i].number = i;
        clients[i].latencies = latencies + i * load.most_calls;
        require(pthread_create(&clients[i].thread, NULL, call_until_the_end, &clients[i]) == 0,
                "cannot start a client");
    }
    size_t calls = 0;
    for (size_t i = 0; i < count; i++) {
        pthread_join(clients[i].thread, NULL);
        memmove(latencies + calls, clients[i].latencies, clients[i].count * sizeof *latencies);
        calls += clients[i].count;
    }
    return calls;
}

static int compare_times(const void *left, const void *right) {
    const Nanoseconds *a = left;
    const Nanoseconds *b = right;
    return (*a > *b) - (*a < *b);
}

static double seconds(Nanoseconds time) {
    return (double)time / SECOND;
}

static void report(Nanoseconds *latencies, size_t calls, Nanoseconds elapsed) {
    require(calls > 0, "no call was made");
    qsort(latencies, calls, sizeof *latencies, compare_times);
    printf("{\"rate\":%g,\"median\":%g,\"p99\":%g}\n", (double)calls / seconds(elapsed),
           seconds(latencies[calls / 2]), seconds(latencies[calls * 99 / 100]));
}

int main(int argc, char **argv) {
    require(argc == 6, "usage: calls PORT CLIENTS MILLISECONDS PATH BODY");
    const size_t clients = count_argument(argv[2]);
    const Nanoseconds duration = (Nanoseconds)count_argument(argv[3]) * MILLISECOND;
    require(clients > 0 && clients <= MAX_CLIENTS && duration > 0, "an argument is out of range");
    load.port = (int)count_argument(argv[1]);
    if (!load.port) load.port = wire_start_plain_server(bytes_touched(REPLY_ROOM), PLAIN_REPLY);
    snprintf(load.head, sizeof load.head, "POST %s HTTP/1.1", argv[4]);
    load.body = argv[5];
    load.most_calls = (size_t)(duration / SHORTEST_CALL);
    load.start = clock_now() + duration / 10;
    load.end = load.start + duration;

    Nanoseconds *latencies = calloc(clients * load.most_calls, sizeof *latencies);
    require(latencies != NULL, "out of memory");
    const size_t calls = run_clients(clients, latencies);
    report(latencies, calls, clock_now() - load.start);
    free(latencies);
    return EXIT_SUCCESS;
}
