// An error in the data, which only a kernel can see. A lane keeps the lowest fault word, so the
// one reported is the first launch's first element, however the work was scheduled.
#pragma once

#include "protocol/util.h"

#include <stdint.h>

typedef enum {
    FAULT_NAN_BOUNDARY,
    FAULT_DESCENDING_BOUNDARY,
    FAULT_BAD_INDEX,
    FAULT_DOES_NOT_FIT,
    FAULT_NO_DISTRIBUTION,
    FAULT_BAD_GRADIENT, // its index counts the update's tensors
} FaultKind;

typedef struct {
    unsigned position; // the lane's, when the kernel was queued
    size_t index;
    FaultKind kind;
} Fault;

#define NO_FAULT UINT64_MAX

// That leaves 21 bits for the position, and no memory holds 2^40 elements.
enum { FAULT_KIND_BITS = 3, FAULT_INDEX_BITS = 40, MAX_FAULT_POSITION = (1 << 21) - 2 };

HOST_DEVICE uint64_t fault_word(unsigned position, size_t index, FaultKind kind) {
    return ((uint64_t)position << FAULT_INDEX_BITS | index) << FAULT_KIND_BITS | (uint64_t)kind;
}

static inline Fault fault_from_word(uint64_t word) {
    const Fault fault = {(unsigned)(word >> (FAULT_INDEX_BITS + FAULT_KIND_BITS)),
                         (word >> FAULT_KIND_BITS) % ((uint64_t)1 << FAULT_INDEX_BITS),
                         (FaultKind)(word % (1U << FAULT_KIND_BITS))};
    return fault;
}
