// calls PORT CLIENTS THREADS MILLISECONDS PATH BODY [TOKEN]
// Each client posts BODY over its own connection, again and again, and the threads share the
// clients. Prints the total rate and the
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
#include <sys/epoll.h>
#include <sys/resource.h>

enum { MAX_CLIENTS = 1024, REPLY_ROOM = 1 << 17, PLAIN_ROOM = 4096, PLAIN_REPLY = 128 };

typedef struct {
    int socket;
    Text head, body;
    unsigned seed;
    Nanoseconds sent;
} Client;

typedef struct {
    pthread_t thread;
    size_t first, count; // of its clients
    Text latencies;
} Caller;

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

static void connect_client(Client *client, size_t number, Bytes room) {
    *client = (Client){wire_connect(load.port), numbered(load.head, number),
                       numbered(load.body, number), (unsigned)number};
    // A connection may be open long before the server has accepted it.
    wire_call(client->socket, "GET /v2/health/live HTTP/1.1", (Bytes){0}, room);
}

static void send_call(Client *client, Nanoseconds now) {
    client->sent = now;
    wire_send(client->socket, client->head.data,
              load.bodies ? load.bodies[(size_t)rand_r(&client->seed) % load.body_count]
                          : (Bytes){client->body.data, client->body.size});
}

// Returns whether it has called again.
static bool take_reply(Client *client, Bytes room, Text *latencies) {
    wire_receive(client->socket, room);
    const Nanoseconds now = clock_now();
    if (now >= load.start) text_append(latencies, &(Nanoseconds){now - client->sent}, sizeof now);
    if (now < load.end) send_call(client, now);
    return now < load.end;
}

static void take_replies_as_they_come(Client *clients, size_t count, Bytes room, Text *latencies) {
    const int watcher = epoll_create1(EPOLL_CLOEXEC);
    for (Client *client = clients; client < clients + count; client++)
        require(epoll_ctl(watcher, EPOLL_CTL_ADD, client->socket,
                          &(struct epoll_event){EPOLLIN, {client}}) == 0,
                "cannot watch a connection");
    while (count > 0) {
        struct epoll_event events[16];
        const int ready = epoll_wait(watcher, events, COUNT_OF(events), -1);
        for (int i = 0; i < ready; i++) count -= !take_reply(events[i].data.ptr, room, latencies);
    }
}

static void *call_until_the_end(void *argument) {
    static Client all[MAX_CLIENTS];
    Caller *caller = argument;
    Client *clients = &all[caller->first];
    char reply[REPLY_ROOM];
    const Bytes room = {reply, sizeof reply};
    Text latencies = {0};
    for (size_t i = 0; i < caller->count; i++) connect_client(&clients[i], caller->first + i, room);
    pthread_barrier_wait(&load.ready);
    pthread_barrier_wait(&load.ready);
    for (size_t i = 0; i < caller->count; i++) send_call(&clients[i], clock_now());
    if (caller->count > 1)
        take_replies_as_they_come(clients, caller->count, room, &latencies);
    else
        while (take_reply(clients, room, &latencies)) continue;
    require(!latencies.failed, "out of memory");
    caller->latencies = latencies;
    return NULL;
}

// Returns how long they were timed, and appends their latencies.
static Nanoseconds run_clients(size_t count, size_t threads, Nanoseconds duration,
                               Text *latencies) {
    static Caller callers[MAX_CLIENTS];
    pthread_barrier_init(&load.ready, NULL, (unsigned)threads + 1);
    for (size_t i = 0; i < threads; i++) {
        callers[i].first = i * count / threads;
        callers[i].count = (i + 1) * count / threads - callers[i].first;
        require(pthread_create(&callers[i].thread, NULL, call_until_the_end, &callers[i]) == 0,
                "cannot start a client");
    }
    pthread_barrier_wait(&load.ready);
    load.start = clock_now() + duration / 10;
    load.end = load.start + duration;
    pthread_barrier_wait(&load.ready);
    for (size_t i = 0; i < threads; i++) pthread_join(callers[i].thread, NULL);
    const Nanoseconds elapsed = clock_now() - load.start;
    for (size_t i = 0; i < threads; i++) {
        text_append(latencies, callers[i].latencies.data, callers[i].latencies.size);
        text_free(&callers[i].latencies);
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
    require(argc == 7 || argc == 8,
            "usage: calls PORT CLIENTS THREADS MILLISECONDS PATH BODY [TOKEN]");
    const size_t clients = count_argument(argv[2]);
    const size_t threads = min_size(count_argument(argv[3]), clients);
    const Nanoseconds duration = (Nanoseconds)count_argument(argv[4]) * MILLISECOND;
    require(threads > 0 && clients <= MAX_CLIENTS && duration > 0, "an argument is out of range");
    load.port = (int)count_argument(argv[1]);
    if (!load.port) load.port = wire_start_plain_server(bytes_touched(PLAIN_ROOM), PLAIN_REPLY);
    snprintf(load.head, sizeof load.head, "POST %s HTTP/1.1%s%s", argv[5],
             argc == 8 ? "\r\nAuthorization: Bearer " : "", argc == 8 ? argv[7] : "");
    load.body = argv[6];
    if (load.body[0] == '@') read_bodies(load.body + 1);

    struct rlimit files;
    if (getrlimit(RLIMIT_NOFILE, &files) == 0)
        setrlimit(RLIMIT_NOFILE, &(struct rlimit){files.rlim_max, files.rlim_max});
    Text latencies = {0};
    const Nanoseconds elapsed = run_clients(clients, threads, duration, &latencies);
    report((Nanoseconds *)latencies.data, latencies.size / sizeof elapsed, elapsed);
    text_free(&latencies);
    return EXIT_SUCCESS;
}
