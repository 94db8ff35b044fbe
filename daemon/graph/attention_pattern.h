// Recognises attention among a graph's nodes, however it was spelled. See kernels/attention.h.
#pragma once

#include "daemon/graph/uses.h"
#include "kernels/attention.h"

// One that says which keys a query sees.
typedef struct {
    ValueId flags;
    bool is_inverted;
} KeyMask;

enum { MOST_KEY_MASKS = 2 };

typedef struct {
    const Node *first; // the product of the queries and the keys
    const Node *last;  // that of the weights and the values
    ValueId query, key, value;
    bool is_key_transposed; // it is [..., width, keys]
    KeyMask masks[MOST_KEY_MASKS];
    size_t mask_count;
    ValueId bias; // may be NO_VALUE
    double scale;
    double fill;
    Zeroing zeroing;
    ValueId result;
} AttentionPattern;

// Whether the node is attention's last product, and nothing else needs the scores.
bool attention_pattern_find(const Uses *uses, const Node *node, AttentionPattern *pattern);
