// A checkpoint borrows the buffers that it is writing. One that is replaced or deleted meanwhile
// is stranded: it still takes memory, which nobody would lack but for the checkpoint. So whoever
// runs out of memory while any is stranded waits for it, and is not refused.
#pragma once

#include "protocol/status.h"

#include <stdbool.h>
#include <stdint.h>

// Starts as zeros.
typedef struct {
    bool has_begun;
    uint64_t freed;
    uint64_t checkpoints;
} LoanWait;

// Whether to try again: `do status = allocate(); while (loans_await(status, &wait));`
bool loans_await(Status status, LoanWait *wait);

// In pairs: memory that only a checkpoint keeps in use, and its return.
void loans_note_stranded(void);
void loans_note_freed(void);
// When the checkpoint has given everything back.
void loans_note_checkpoint_end(void);
