// Finds a value's elements in an earlier value, for a kernel that takes strides and so needs none
// of the permutes, slices and expands in between.
#pragma once

#include "daemon/graph/uses.h"

// Element i of a value is `factor` times element `offset + i · strides` of the base.
typedef struct {
    ValueId base;
    size_t offset;
    Shape shape;
    size_t strides[MAX_RANK]; // 0 where the length is 1
    double factor;
} Strided;

// What a kernel asks of one.
typedef struct {
    Datatype datatype;  // of the base
    int dense;          // the dimension whose stride must be 1, counted back from the last
    bool may_be_scaled; // otherwise the factor is 1
    bool is_whole;      // it has each of the base's elements once
} StrideNeeds;

// The earliest base that meets them, if any does. It looks through casts between float types.
bool strided_find(const Uses *uses, ValueId id, StrideNeeds needs, Strided *found);
// A value as its own base.
Strided strided_whole(const Graph *graph, ValueId id);
// Exchanges the last two dimensions.
void strided_transpose(Strided *strided);
