// What every request shares.
#pragma once

#include "daemon/durable/checkpointer.h"
#include "daemon/service/accounts.h"
#include "daemon/service/housekeeper.h"
#include "daemon/service/replay.h"
#include "daemon/system/file_watch.h"
#include "daemon/system/options.h"

typedef struct {
    const Options *options;
    size_t max_body;
    Device device;
    Accounts accounts;
    FileWatch tenants_file;
    Checkpointer *checkpointer; // NULL if it is ephemeral
    char epoch[17];
    Housekeeper housekeeper;
    atomic_size_t connections;
    atomic_size_t requests_in_flight;
    atomic_bool is_restored;
    atomic_bool is_draining;
} Service;

// Requests are counted by route, of which there are so many. Close the service whatever the result.
Status service_open(Service *service, const Options *options, Backend *backend, size_t route_count);
// Until this, only the liveness probe succeeds.
Status service_restore(Service *service, ReplyPacker *packer);
Roster service_roster(Service *service);
// What has to be done a few times a second.
void service_tend(Service *service);
void service_reload(Service *service);
// Refuses new requests, waits for those in flight until --drain-timeout, and checkpoints.
Status service_drain(Service *service);
void service_close(Service *service);
