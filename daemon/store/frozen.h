// Tensors as they were at one moment. They share their buffers with the resident ones until those
// are written. The set is counted, and never changes once it is filled.
#pragma once

#include "daemon/command/names.h"
#include "daemon/store/resident.h"

typedef struct {
    atomic_size_t references;
    Tenant *tenant;
    size_t charged;
    Pool strings;
    Names places;
    const char **names; // NULL for each that is found by its place alone
    size_t count;
    Contents items[];
} FrozenTensors;

// Empty, with room for so many. Release it whatever the result.
Status frozen_create(Tenant *tenant, size_t capacity, FrozenTensors **frozen);
// Takes a reference of its own. The name may be NULL, and so may the buffer if only types matter.
Status frozen_add(FrozenTensors *frozen, const char *name, const Contents *contents);
// The tensor is locked.
Status frozen_add_resident(FrozenTensors *frozen, const char *name, const Resident *tensor);
// NULL if there is none.
const Contents *frozen_find(const FrozenTensors *frozen, const char *name);

typedef void ContentsVisitor(void *context, const Contents *contents);

// All three take NULL.
void frozen_visit(const FrozenTensors *frozen, ContentsVisitor *visit, void *context);
FrozenTensors *frozen_retain(FrozenTensors *frozen);
void frozen_release(FrozenTensors *frozen);
