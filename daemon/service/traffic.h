// Counts of a tenant's requests, by the route that took them.
#pragma once

#include "protocol/status.h"

#include <stdatomic.h>
#include <stdint.h>

typedef _Atomic uint64_t Counter;

enum { LATENCY_BUCKETS = 16 };

typedef struct {
    Counter replies[STATUS_COUNT];
    Counter latencies[LATENCY_BUCKETS + 1]; // the last is unbounded
    Counter nanoseconds;
} RouteTraffic;

typedef struct {
    RouteTraffic *routes;
    Counter received_bytes;
    Counter sent_bytes;
    Counter slow_calls;
    Counter slow_second; // in which the last of those ended
    Counter slow_in_second;
} Traffic;
