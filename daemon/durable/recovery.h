// Reads a state directory into the tenants, and changes nothing in it.
//
// A tenant's checkpoint is loaded only when the replay of the log reaches its position. So the
// tenants together never take more memory than they once had.
#pragma once

#include "daemon/durable/archive.h"
#include "daemon/durable/logged_entry.h"
#include "daemon/durable/manifest.h"
#include "daemon/durable/wal_reader.h"

// The tenants, removed ones included. Each outlasts the archive.
typedef struct {
    void *context;
    // The first, after NULL; NULL after the last.
    Tenant *(*next)(void *context, const Tenant *previous);
    // Finds one, or adds it as a removed one. The name does not outlive the call.
    Status (*provide)(void *context, const char *name, Tenant **tenant);
} Roster;

typedef struct {
    void *context;
    // Does what the entry says. With a `reply`, it also writes what a retry is to get.
    Status (*replay)(void *context, Tenant *tenant, LoggedEntry *entry, Text *reply);
} Replayer;

typedef enum {
    PURPOSE_START,
    PURPOSE_CHECK,   // loads and replays nothing
    PURPOSE_SALVAGE, // takes what is whole
} Purpose;

typedef struct {
    const char *name;
    uint64_t position;
    json_t *record; // in the manifest
} SavedTenant;

// The caller fills the first part. Close it whatever happens.
typedef struct {
    Archive *archive; // with its directory open
    Roster roster;
    Purpose purpose;
    bool replays_anyway;

    Manifest manifest;    // none in a new directory
    SavedTenant *tenants; // in order of position
    size_t tenant_count;
    size_t loaded_count;
    json_t *positions;  // the same, by name
    json_t *distrusted; // in a salvage, the names of those whose state has fallen behind the log
    WalReader log;
    Damage damage;
    bool may_have_lost;  // something that was acknowledged, or an export
    size_t record_count; // that no checkpoint has
    size_t computation_count;
    size_t memory_limit; // of the daemon that wrote the manifest
} Recovery;

// Reads the manifest and verifies the log, which is quick. It settles the archive's epoch.
Status recovery_open(Recovery *recovery);
// A failure leaves the tenants fit only to be destroyed.
Status recovery_run(Recovery *recovery, Replayer replayer);
void recovery_close(Recovery *recovery);

uint64_t random_epoch(void);

// The rest is for redo.c.

// The first position whose record the tenant's checkpoint lacks.
uint64_t recovery_position_of(const Recovery *recovery, const char *tenant);
// Loads the checkpoints whose positions are at most this one.
Status recovery_load_until(Recovery *recovery, uint64_t position);
