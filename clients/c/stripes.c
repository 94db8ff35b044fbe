#include "clients/c/stripes.h"

#include "protocol/util.h"

#include <pthread.h>
#include <signal.h>
#include <string.h>

typedef struct Stripes Stripes;

struct Stripes {
    Status (*move)(Connection *connection, Stripes *stripes, size_t offset, size_t size);
    const char *name;
    const char *etag;
    const char *source;
    char *destination;
    Progress progress;
    atomic_size_t next_offset;
    _Atomic(const struct Worker *) first_to_fail;
};

typedef struct Worker {
    Stripes *stripes;
    Connection *connection;
    pthread_t thread;
    Status status;
    char message[STATUS_MESSAGE_SIZE];
} Worker;

static Status upload_stripe(Connection *connection, Stripes *stripes, size_t offset, size_t size) {
    char offset_text[32];
    snprintf(offset_text, sizeof offset_text, "%zu", offset);
    Message message = {{"PATCH", TENSOR_PATH, stripes->name,
                        (const char *const[]){"offset", offset_text, NULL},
                        .bytes = stripes->source + offset, .size = size},
                       .progress = &stripes->progress};
    const Status status = message_send(connection, &message);
    message_free(&message);
    return status;
}

static Status download_stripe(Connection *connection, Stripes *stripes, size_t offset,
                              size_t size) {
    char range[64];
    char condition[2 * MAX_HEADER_VALUE];
    snprintf(range, sizeof range, "Range: bytes=%zu-%zu", offset, offset + size - 1);
    snprintf(condition, sizeof condition, "If-Match: %s", stripes->etag);
    Message message = {{"GET", TENSOR_PATH "?format=raw", stripes->name,
                        .headers = (const char *const[]){range, condition, NULL}},
                       .window = stripes->destination + offset,
                       .window_size = size,
                       .progress = &stripes->progress};
    const Status status = message_send(connection, &message);
    message_free(&message);
    return status;
}

static void *work(void *context) {
    Worker *worker = context;
    Stripes *stripes = worker->stripes;
    const size_t total = stripes->progress.total;
    while (!stripes->first_to_fail) {
        const size_t offset = atomic_fetch_add(&stripes->next_offset, STRIPE_BYTES);
        if (offset >= total) break;
        worker->status = stripes->move(worker->connection, stripes, offset,
                                       min_size(STRIPE_BYTES, total - offset));
        if (worker->status == STATUS_OK) continue;
        snprintf(worker->message, sizeof worker->message, "%s", status_message());
        const Worker *nobody = NULL;
        atomic_compare_exchange_strong(&stripes->first_to_fail, &nobody, worker);
    }
    return NULL;
}

// Returns how many workers there are, with the caller. The program's signals are not for the
// others.
static size_t start_workers(Tensord *client, Stripes *stripes, Worker *workers) {
    sigset_t all;
    sigset_t former;
    sigfillset(&all);
    pthread_sigmask(SIG_SETMASK, &all, &former);
    workers[0] = (Worker){stripes, client->connections};
    size_t count = 1;
    for (; count < (size_t)client->options.connections; count++) {
        workers[count] = (Worker){stripes, &client->connections[count]};
        if (pthread_create(&workers[count].thread, NULL, work, &workers[count]) != 0) break;
    }
    pthread_sigmask(SIG_SETMASK, &former, NULL);
    return count;
}

// Makes a worker's failure the caller's.
static Status adopt_failure(Connection *own, const Worker *worker) {
    own->verdict = worker->connection->verdict;
    memmove(own->new_epoch, worker->connection->new_epoch, sizeof own->new_epoch);
    return fail(worker->status, "%s", worker->message);
}

static Status move_all(Tensord *client, Stripes *stripes) {
    Worker workers[MAX_CONNECTIONS];
    const size_t count = start_workers(client, stripes, workers);
    work(&workers[0]);
    for (size_t i = 1; i < count; i++) pthread_join(workers[i].thread, NULL);
    const Worker *failed = stripes->first_to_fail;
    const Status status = failed ? adopt_failure(client->connections, failed) : STATUS_OK;
    for (size_t i = 1; i < count; i++) client->connections[i].verdict = (Verdict){0};
    const TensordOptions *options = &client->options;
    if (!failed && options->progress)
        options->progress(options->context, stripes->progress.done, stripes->progress.total);
    return status;
}

Status stripes_upload(Tensord *client, const char *name, const char *data, size_t size) {
    Stripes stripes = {upload_stripe, name, .source = data, .progress.total = size};
    return move_all(client, &stripes);
}

Status stripes_download(Tensord *client, const char *name, const char *etag, char *data,
                        size_t size) {
    Stripes stripes = {download_stripe, name, etag, .progress = {STRIPE_BYTES, size},
                       .next_offset = STRIPE_BYTES};
    stripes.destination = data;
    return move_all(client, &stripes);
}
