// A request on a connection and a thread of its own, so that a test can act while it waits.
#pragma once

#include "tests/api/client.h"
#include "tests/testing.h"

#include <pthread.h>

typedef struct {
    Request request;
    Client client;
    pthread_t thread;
} Caller;

static inline void *caller_send(void *context) {
    Caller *caller = context;
    client_send(&caller->client, &caller->request);
    return NULL;
}

static inline void caller_start(Caller *caller) {
    assert_int_equal(pthread_create(&caller->thread, NULL, caller_send, caller), 0);
}

static inline const Reply *caller_join(Caller *caller) {
    pthread_join(caller->thread, NULL);
    return &caller->client.reply;
}
