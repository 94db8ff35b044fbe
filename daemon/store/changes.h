// Keeps changes and a checkpoint's moment apart, for the whole process.
//
// Whatever alters a tensor, an optimizer or a stored program does so between change_begin() and
// change_end(). Any number of changes run side by side, and a call that only reads takes no part.
// A checkpoint pauses them just long enough to note what there is, never while it writes.
#pragma once

#include "protocol/status.h"

#include <stdatomic.h>
#include <stdbool.h>
#include <stdint.h>

// Comes before any lock or lane. It fails once the daemon has stopped taking changes; there is then
// nothing to end. A change never waits on a socket, and does not nest.
Status change_begin(void);
// Comes after the locks are gone, and returns `status`. A failure means that nothing has changed.
Status change_end(Status status);

// Until changes_unwatch(), this thread's changes raise `*changes`, and the latest one stays open.
// So a checkpoint holds a change if and only if it holds what the watcher records about it.
void changes_watch(_Atomic uint64_t *changes);
void changes_unwatch(void);

// How many have succeeded: in all, and on this thread.
uint64_t changes_count(void);
uint64_t changes_count_here(void);

// Waits for those under way, and holds new ones back.
void changes_pause(void);
void changes_resume(void);
// Refuses all that begin from now on.
void changes_stop(void);
