#include "daemon/store/loans.h"

#include "daemon/system/clock.h"

#include <stdatomic.h>

static _Atomic uint64_t stranded;
static _Atomic uint64_t freed;
static _Atomic uint64_t checkpoints;

bool loans_await(Status status, LoanWait *wait) {
    if (status != STATUS_OUT_OF_MEMORY) return false;
    if (!wait->has_begun) {
        *wait = (LoanWait){true, freed, checkpoints};
        return true;
    }
    // Checkpoints in a row must not put off a true refusal for ever.
    if (checkpoints - wait->checkpoints > 2) return false;
    const uint64_t freed_before = wait->freed;
    const bool is_any_stranded = stranded > freed_before;
    wait->freed = freed;
    if (is_any_stranded && wait->freed == freed_before) clock_sleep(MILLISECOND);
    return is_any_stranded || wait->freed != freed_before;
}

void loans_note_stranded(void) {
    stranded++;
}

void loans_note_freed(void) {
    freed++;
}

void loans_note_checkpoint_end(void) {
    checkpoints++;
}
