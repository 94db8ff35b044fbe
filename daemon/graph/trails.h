// Follows the rows and the length through an outline's nodes, by axis_rules.h.
//
// Every factor of a value's shape that is the rows or the length is a trail. A value has the rows
// once at most, and no node may work across them: that is what makes them independent. It may have
// the length twice, as attention's scores do, and padding.h judges the nodes that work across that.
#pragma once

#include "daemon/graph/axis_rules.h"
#include "daemon/graph/outline.h"

enum { MAX_LENGTHS = 2, NO_TRAIL = -1 };

// Position i along the axis is position i / inner along the trail, modulo its size.
typedef struct {
    int axis;
    Monomial inner;
} Trail;

typedef struct {
    bool has_rows;
    int length_count;
    Trail rows;
    Trail lengths[MAX_LENGTHS];
} Trails;

// Gives each value its trails, and checks that the outputs can be parted among calls. The error
// names the step that it cannot get past.
Status outline_follow(const Outline *outline, Trails *trails);

// A node of an outline that has been followed.
typedef struct {
    const Outline *outline;
    const Trails *trails;
    const Node *node;
    const AxisRule *rule;
    Call call;
} Step;

void step_open(Step *step, const Outline *outline, const Trails *trails, const Node *node);

// What becomes of one of an input's lengths.
typedef struct {
    int trail;      // among the outputs', or NO_TRAIL
    bool is_across; // a result may depend on other positions along it
} Passage;

Passage step_passage(const Step *step, size_t input, int trail);

// Whether the trail has its axis to itself.
bool trail_is_whole(const Outline *outline, ValueId id, Trail trail);
