// What every request shares.
#pragma once

#include "daemon/engine/model.h"
#include "daemon/http/metrics.h"
#include "daemon/options.h"
#include "daemon/store/statistics.h"
#include "daemon/store/tenant.h"

// A tenant, and the figures that it can see.
struct Account {
    Tenant tenant;
    ModelStatistics *statistics; // one for each model
    Traffic traffic;
};

struct Service {
    const Options *options;
    size_t max_body;
    Device device;
    Models models;
    Account account;
    atomic_size_t connections;
    atomic_size_t requests_in_flight;
    atomic_bool is_draining;
};

// Close the service whatever the result.
Status service_open(Service *service, const Options *options, Backend *backend);
// Refuses new requests, and waits for those in flight until --drain-timeout.
void service_drain(Service *service);
void service_close(Service *service);
