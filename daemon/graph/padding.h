// Proves that zeros after the end of the inputs change no position before the end in any output.
//
// Each length of a value is parted into its first position, the rest of the call's own, and the
// padding, and each combination of those has a fact. Only a node that works across a length can
// bring padding into the rest, and the facts must show that it does not: a sum meets zeros there,
// and a softmax or a maximum meets scores far below that of the first position.
#pragma once

#include "daemon/graph/guards.h"
#include "daemon/graph/trails.h"

enum { MAX_PADDED_LENGTH = 1 << 20 };

// What each row of an input must begin with. A row whose mask hides all of it would see padding.
typedef enum { OPENING_ANY, OPENING_POSITIVE, OPENING_ONE } Opening;

bool opening_allows(Opening opening, double first);

// Zero is an empty one.
typedef struct {
    Guard *guards; // on which the proof rests, along with graph_expose_nans()
    size_t guard_count;
    size_t longest; // beyond this length, some table of positions ends
} Padding;

// `openings` are by joined input. The error names the step that it cannot get past. Free the guards
// whatever the result.
Status outline_prove_padding(const Outline *outline, const Trails *trails, const Opening *openings,
                             Padding *padding);
