// Prometheus metrics. No label holds a name that a client chose; a tenant's is the operator's.
#pragma once

#include "daemon/clock.h"
#include "protocol/text.h"

#include <stdatomic.h>
#include <stdint.h>

typedef struct Account Account;
typedef struct Service Service;

typedef _Atomic uint64_t Counter;

enum { LATENCY_BUCKETS = 16 };

typedef struct {
    Counter replies[STATUS_COUNT];
    Counter latencies[LATENCY_BUCKETS + 1]; // the last is unbounded
    Counter nanoseconds;
} RouteTraffic;

typedef struct {
    RouteTraffic *routes; // in the order of the route table
    Counter received_bytes;
    Counter sent_bytes;
} Traffic;

void traffic_add_request(RouteTraffic *route, Status status, Nanoseconds latency);

// One tenant's figures, or with NULL everyone's and the whole process's.
void metrics_print(Text *text, const Service *service, const Account *only);
