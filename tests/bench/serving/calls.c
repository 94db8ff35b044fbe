// calls PORT CLIENTS MILLISECONDS PATH BODY [TOKEN]
// Each client posts BODY over its own connection, again and again. Prints the total rate and the
// latencies as JSON. PORT 0 is a plain socket. Each # in PATH and BODY is the client's number.
// BODY may be @FILE, with a body on each line: each call then takes one at random.
#include "daemon/system/clock.h"
#include "protocol/array.h"
#include "protocol/text.h"
#include "tests/bench/serving/wire.h"

#include <pthread.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/resource.h>

enum { MAX_CLIENTS = 1024, REPLY_ROOM = 1 << 17, PLAIN_ROOM = 4096, PLAIN_REPLY = 128 };

typedef struct {
    pthread_t thread;
    size_t number;
    Text latencies;
} Client;

static struct {
    int port;
    char head[512];
    const char *body;
    Bytes *bodies; // the file's
    size_t body_count;
    pthread_barrier_t ready; // all have connected, and then the times are set
    Nanoseconds start, end;  // calls before the start only warm up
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

static void read_bodies(const char *path) {
    FILE *file = fopen(path, "re");
    require(file != NULL, "cannot open the file of bodies");
    for (;;) {
        char *line = NULL;
        const ssize_t size = getline(&line, &(size_t){0}, file);
        if (size <= 0) {
            free(line);
            break;
        }
        const Bytes body = {line, (size_t)size};
        const Status status = ARRAY_APPEND(load.bodies, load.body_count, body);
        require(status == STATUS_OK, "out of memory");
    }
    require(fclose(file) == 0 && load.body_count > 0, "the file has no bodies");
}

static void *call_until_the_end(void *argument) {
    Client *client = argument;
    char reply[REPLY_ROOM];
    const int socket = wire_connect(load.port);
    Text head = numbered(load.head, client->number);
    Text body = numbered(load.body, client->number);
    Text latencies = {0};
    unsigned seed = (unsigned)client->number;
    // A connection may be open long before the server has accepted it.
    wire_call(socket, "GET /v2/health/live HTTP/1.1", (Bytes){0}, (Bytes){reply, sizeof reply});
    pthread_barrier_wait(&load.ready);
    pthread_barrier_wait(&load.ready);
    for (Nanoseconds before = clock_now(); before < load.end;) {
        const Bytes sent = load.bodies ? load.bodies[(size_t)rand_r(&seed) % load.body_count]
                                       : (Bytes){body.data, body.size};
        wire_call(socket, head.data, sent, (Bytes){reply, sizeof reply});
        const Nanoseconds after = clock_now();
        if (after >= load.start)
            text_append(&latencies, &(Nanoseconds){after - before}, sizeof after);
        before = after;
    }
    require(!latencies.failed, "out of memory");
    client->latencies = latencies;
    text_free(&head);
    text_free(&body);
    return NULL;
}

// Returns how long they were timed, and appends their latencies.
static Nanoseconds run_clients(size_t count, Nanoseconds duration, Text *latencies) {
    static Client clients[MAX_CLIENTS];
    pthread_barrier_init(&load.ready, NULL, (unsigned)count + 1);
    for (size_t i = 0; i < count; i++) {
        clients[i].number = i;
        require(pthread_create(&clients[i].thread, NULL, call_until_the_end, &clients[i]) == 0,
                "cannot start a client");
    }
    pthread_barrier_wait(&load.ready);
    load.start = clock_now() + duration / 10;
    load.end = load.start + duration;
    pthread_barrier_wait(&load.ready);
    for (size_t i = 0; i < count; i++) pthread_join(clients[i].thread, NULL);
    const Nanoseconds elapsed = clock_now() - load.start;
    for (size_t i = 0; i < count; i++) {
        text_append(latencies, clients[i].latencies.data, clients[i].latencies.size);
        text_free(&clients[i].latencies);
    }
    require(!latencies->failed, "out of memory");
    return elapsed;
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
    printf("{\"rate\":%g,\"median\":%g,\"p99\":%g,\"longest\":%g}\n",
           (double)calls / seconds(elapsed), seconds(latencies[calls / 2]),
           seconds(latencies[calls * 99 / 100]), seconds(latencies[calls - 1]));
}

int main(int argc, char **argv) {
    require(argc == 6 || argc == 7, "usage: calls PORT CLIENTS MILLISECONDS PATH BODY [TOKEN]");
    const size_t clients = count_argument(argv[2]);
    const Nanoseconds duration = (Nanoseconds)count_argument(argv[3]) * MILLISECOND;
    require(clients > 0 && clients <= MAX_CLIENTS && duration > 0, "an argument is out of range");
    load.port = (int)count_argument(argv[1]);
    if (!load.port) load.port = wire_start_plain_server(bytes_touched(PLAIN_ROOM), PLAIN_REPLY);
    snprintf(load.head, sizeof load.head, "POST %s HTTP/1.1%s%s", argv[4],
             argc == 7 ? "\r\nAuthorization: Bearer " : "", argc == 7 ? argv[6] : "");
    load.body = argv[5];
    if (load.body[0] == '@') read_bodies(load.body + 1);

    struct rlimit files;
    if (getrlimit(RLIMIT_NOFILE, &files) == 0)
        setrlimit(RLIMIT_NOFILE, &(struct rlimit){files.rlim_max, files.rlim_max});
    Text latencies = {0};
    const Nanoseconds elapsed = run_clients(clients, duration, &latencies);
    report((Nanoseconds *)latencies.data, latencies.size / sizeof elapsed, elapsed);
    text_free(&latencies);
    return EXIT_SUCCESS;
}
