// All that a call reads and that cannot change under it, so that it claims and locks none of it.
#pragma once

#include "daemon/store/model_file.h"

// What one of a function's uses stands for.
typedef struct {
    ModelFile *file;
    FrozenTensors *weights;   // NULL: the working ones
    FrozenTensors *published; // beside those, for a function that trains: the newest version's
} ModelLink;

// Zero is an empty one. It has a reference to each of its parts.
typedef struct {
    uint64_t version;       // the published one that is called, or 0
    FrozenTensors *tensors; // of a published program: they stand for the resident ones
    ModelLink *links;
    size_t link_count;
    uint64_t stamp; // two of one function that have the same, have the same parts
} Linkage;

// Each fills an empty one. Free it whatever the result.
Status linkage_make_room(Linkage *linkage, size_t link_count);
Status linkage_copy(Linkage *linkage, const Linkage *original);
void linkage_free(Linkage *linkage);

// What the newest version has of a working weight, if they still share a buffer. Otherwise NULL.
const Contents *linkage_find_published(const Linkage *linkage, const Resident *weight);

// Whether it has the networks that the function was made for.
bool linkage_fits(const Linkage *linkage, const Function *function);
