#include "daemon/store/gate.h"

void gate_init(Gate *gate) {
    *gate = (Gate){PTHREAD_ADAPTIVE_MUTEX_INITIALIZER_NP, PTHREAD_COND_INITIALIZER};
}

bool gate_begin_write(Gate *gate) {
    pthread_mutex_lock(&gate->mutex);
    const bool is_open = gate->state == GATE_OPEN;
    gate->writers += is_open;
    pthread_mutex_unlock(&gate->mutex);
    return is_open;
}

void gate_begin_commit(Gate *gate) {
    pthread_mutex_lock(&gate->mutex);
    while (gate->state == GATE_CLOSED) pthread_cond_wait(&gate->changed, &gate->mutex);
    gate->committers++;
    pthread_mutex_unlock(&gate->mutex);
}

static void leave(Gate *gate, size_t *count) {
    pthread_mutex_lock(&gate->mutex);
    if (--*count == 0 && gate->state != GATE_OPEN) pthread_cond_broadcast(&gate->changed);
    pthread_mutex_unlock(&gate->mutex);
}

void gate_end_write(Gate *gate) {
    leave(gate, &gate->writers);
}

void gate_end_commit(Gate *gate) {
    leave(gate, &gate->committers);
}

bool gate_is_open(Gate *gate) {
    pthread_mutex_lock(&gate->mutex);
    const bool is_open = gate->state == GATE_OPEN;
    pthread_mutex_unlock(&gate->mutex);
    return is_open;
}

bool gate_is_empty(Gate *gate) {
    pthread_mutex_lock(&gate->mutex);
    const bool is_empty = gate->writers == 0 && gate->committers == 0;
    pthread_mutex_unlock(&gate->mutex);
    return is_empty;
}

bool gate_close(Gate *gate, Nanoseconds deadline) {
    const struct timespec until = clock_timespec(deadline);
    pthread_mutex_lock(&gate->mutex);
    gate->state = GATE_AWAITING_WRITERS;
    while (gate->writers > 0 &&
           pthread_cond_clockwait(&gate->changed, &gate->mutex, CLOCK_MONOTONIC, &until) == 0) {
    }
    const bool closes = gate->writers == 0;
    if (closes) gate->state = GATE_CLOSED;
    while (closes && gate->committers > 0) pthread_cond_wait(&gate->changed, &gate->mutex);
    pthread_mutex_unlock(&gate->mutex);
    return closes;
}

void gate_open(Gate *gate) {
    pthread_mutex_lock(&gate->mutex);
    gate->state = GATE_OPEN;
    pthread_cond_broadcast(&gate->changed);
    pthread_mutex_unlock(&gate->mutex);
}
