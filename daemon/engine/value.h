#pragma once

#include "daemon/store/region.h"
#include "daemon/store/resident.h"
#include "protocol/infer_request.h"

typedef struct Value Value;

// A tensor that a program reads or computes. With neither `input` nor `resident` it is computed.
struct Value {
    const char *name;
    Tensor tensor;             // described by a check, and given memory just before the launch
    const RequestInput *input; // its data comes with the request
    Resident *resident;        // claimed by the program
    Region *region;
    Buffer *buffer; // its own memory, if it needs any

    bool is_sized; // its shape is settled
    bool in_parcel;
    size_t parcel_offset;
    bool is_stored;
    bool is_returned;
    bool is_read;          // by one of the program's steps,
    unsigned first_reader; // of which this is the first

    // For backward.c.
    bool is_trained; // a parameter of the optimizer, or a float that is computed from one
    Value *gradient;

    // For placement.c.
    bool in_staging;
    bool in_arena;
    size_t arena_offset;
    size_t last_use; // a position among the steps
};

static inline bool value_is_computed(const Value *value) {
    return !value->input && !value->resident;
}
