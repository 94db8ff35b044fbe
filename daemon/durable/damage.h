// What a reader of the state directory does about damage. A start stops at the first. A check or a
// salvage lists each loss, and goes on.
#pragma once

#include "daemon/system/log.h"

#include <stddef.h>

typedef struct {
    bool is_tolerated;
    bool is_quiet;
    size_t count;
    bool has_fallen_back; // on a model's older weights, on which the log cannot build
    const char *tenant;   // whose state is being read, or NULL
} Damage;

static inline Status damage_note(Damage *damage, Status status) {
    const bool is_damage =
        status != STATUS_OK && status != STATUS_OUT_OF_MEMORY && status != STATUS_DEVICE_FAILED;
    if (!is_damage || !damage->is_tolerated) return status;
    if (damage->tenant) status_about(status, "tenant", damage->tenant);
    if (!damage->is_quiet) log_line("lost: %s", status_message());
    damage->count++;
    return STATUS_OK;
}
