#pragma once

#include "protocol/status.h"
#include "protocol/util.h"

#include <stdbool.h>

typedef enum {
    DATATYPE_NONE, // not given, or not settled yet
    DATATYPE_BOOL,
    DATATYPE_UINT8,
    DATATYPE_UINT16,
    DATATYPE_UINT32,
    DATATYPE_UINT64,
    DATATYPE_INT8,
    DATATYPE_INT16,
    DATATYPE_INT32,
    DATATYPE_INT64,
    DATATYPE_FP16,
    DATATYPE_BF16,
    DATATYPE_FP32,
    DATATYPE_FP64,
    DATATYPE_END
} Datatype;

enum { MAX_ELEMENT_SIZE = 8 };

HOST_DEVICE size_t datatype_size(Datatype datatype) {
    switch (datatype) {
    case DATATYPE_UINT64:
    case DATATYPE_INT64:
    case DATATYPE_FP64: return 8;
    case DATATYPE_UINT32:
    case DATATYPE_INT32:
    case DATATYPE_FP32: return 4;
    case DATATYPE_UINT16:
    case DATATYPE_INT16:
    case DATATYPE_FP16:
    case DATATYPE_BF16: return 2;
    default: return 1;
    }
}

HOST_DEVICE bool datatype_is_float(Datatype datatype) {
    return datatype >= DATATYPE_FP16;
}

HOST_DEVICE bool datatype_is_half(Datatype datatype) {
    return datatype == DATATYPE_FP16 || datatype == DATATYPE_BF16;
}

HOST_DEVICE bool datatype_is_integer(Datatype datatype) {
    return datatype >= DATATYPE_UINT8 && datatype <= DATATYPE_INT64;
}

HOST_DEVICE bool datatype_is_signed_integer(Datatype datatype) {
    return datatype >= DATATYPE_INT8 && datatype <= DATATYPE_INT64;
}

// The type in which a float type's arithmetic is done.
HOST_DEVICE Datatype datatype_computed(Datatype datatype) {
    return datatype == DATATYPE_FP64 ? DATATYPE_FP64 : DATATYPE_FP32;
}

const char *datatype_name(Datatype datatype);

// Takes the protocol's names and NumPy's, in any letter case.
Status datatype_parse(const char *name, Datatype *datatype);
