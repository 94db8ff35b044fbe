#pragma once

#include "daemon/store/region.h"
#include "daemon/store/resident.h"
#include "protocol/infer_request.h"

// A tensor that a program reads or computes. With neither `input` nor `resident` it is computed.
typedef struct {
    const char *name;
    Tensor tensor;             // described by a check, and given memory just before the launch
    const RequestInput *input; // its data comes with the request
    Resident *resident;        // claimed by the program
    Region *region;
    Buffer *buffer; // its own memory, if it needs any

    bool in_parcel;
    size_t parcel_offset;
    bool is_stored;
    bool is_returned;
    bool in_staging;
} Value;
