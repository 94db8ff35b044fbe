// A plan's recordings. One has its addresses fixed in it, so it serves only a run on the same lane
// with the very same bases, and only while the device's memory is mapped as it was.
#pragma once

#include "daemon/runtime/plan.h"

// The recording for this run, or NULL if the work has to be queued. It makes one for work that has
// come before, by calling `work`.
Recording *replay_find(Plan *plan, Lane *lane, char *const *bases, Work work);
void replays_free(Plan *plan);
