// The device's clock around each kernel of a run, for a call that asks for its `profile`.
#pragma once

#include "daemon/runtime/plan.h"
#include "daemon/store/buffer.h"

// Zero is a closed one. It has a start and an end for each node, and then for the update.
typedef struct {
    Buffer *buffer;
    int64_t *stamps; // a copy on the host, once the run has finished
    size_t node_count;
} Profile;

// Before each run. `plan` may be NULL.
Status profile_open(Profile *profile, Tenant *tenant, const Plan *plan);
void profile_close(Profile *profile);

// These do nothing with a closed one.
void profile_stamp_update(const Profile *profile, Lane *lane, bool is_end);
void profile_queue_copy(const Profile *profile, Lane *lane);

// Where the nodes' stamps go, or NULL.
static inline int64_t *profile_device_stamps(const Profile *profile) {
    return profile->buffer ? (int64_t *)profile->buffer->data : NULL;
}

// Of a node that is no view, or with `node_count` of the update.
static inline Nanoseconds profile_time(const Profile *profile, size_t node) {
    return profile->stamps[2 * node + 1] - profile->stamps[2 * node];
}
