// Proves that calls of a graph can be joined: that its rows are independent (trails.h), and if the
// subject has lengths, that they can be padded (padding.h).
#pragma once

#include "daemon/graph/padding.h"

#include <stdatomic.h>

enum { REMEMBERED_SIZES = 1024 };

// Any number of threads may share one.
typedef struct JoinProof {
    Outcome verdict; // the rest is valid only if this is no failure
    Outline outline;
    Padding padding;
    unsigned *length_axes; // by output: a bit for each dimension that is the length
    _Atomic uint64_t remembered[REMEMBERED_SIZES];
} JoinProof;

// `openings` are by joined input; NULL if none has a length. A proof that fails is no error.
Status join_proof_create(const Subject *subject, const Opening *openings, JoinProof **proof);
size_t join_proof_bytes(const JoinProof *proof);
// Takes NULL.
void join_proof_destroy(JoinProof *proof);

// Whether it holds for a call or a batch of those sizes. Only the first asking costs much.
bool join_proof_covers(JoinProof *proof, Sizes sizes);

// Adds the guards to the specialized graph of a padded batch, and gives a witness for each.
Status join_proof_guard(const JoinProof *proof, Graph *graph, ValueId *witnesses);
