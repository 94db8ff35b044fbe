#include "daemon/job/profile.h"

#include <stdlib.h>

Status profile_open(Profile *profile, Tenant *tenant, const Plan *plan) {
    profile_close(profile);
    profile->node_count = plan ? plan->graph.node_count : 0;
    const size_t bytes = 2 * (profile->node_count + 1) * sizeof *profile->stamps;
    TRY(buffer_create(tenant, bytes, &profile->buffer));
    profile->stamps = malloc(bytes);
    return profile->stamps ? STATUS_OK : fail_out_of_host_memory();
}

void profile_close(Profile *profile) {
    buffer_release(profile->buffer);
    free(profile->stamps);
    *profile = (Profile){0};
}

void profile_stamp_update(const Profile *profile, Lane *lane, bool is_end) {
    if (profile->buffer)
        lane->backend->stamp(lane,
                             profile_device_stamps(profile) + 2 * profile->node_count + is_end);
}

void profile_queue_copy(const Profile *profile, Lane *lane) {
    if (profile->buffer)
        lane->backend->copy(lane, profile->stamps, profile->buffer->data, profile->buffer->bytes);
}
