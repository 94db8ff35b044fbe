#include "protocol/onnx.h"

// In the order of their numbers.
static const struct {
    const char *name;
    Datatype datatype;
} types[] = {
    {"undefined"},
    {"float", DATATYPE_FP32},
    {"uint8", DATATYPE_UINT8},
    {"int8", DATATYPE_INT8},
    {"uint16", DATATYPE_UINT16},
    {"int16", DATATYPE_INT16},
    {"int32", DATATYPE_INT32},
    {"int64", DATATYPE_INT64},
    {"string"},
    {"bool", DATATYPE_BOOL},
    {"float16", DATATYPE_FP16},
    {"double", DATATYPE_FP64},
    {"uint32", DATATYPE_UINT32},
    {"uint64", DATATYPE_UINT64},
    {"complex64"},
    {"complex128"},
    {"bfloat16", DATATYPE_BF16},
    {"float8e4m3fn"},
    {"float8e4m3fnuz"},
    {"float8e5m2"},
    {"float8e5m2fnuz"},
    {"uint4"},
    {"int4"},
    {"float4e2m1"},
    {"float8e8m0"},
    {"uint2"},
    {"int2"},
    {"float6e2m3"},
    {"float6e3m2"},
};

Datatype onnx_datatype(int64_t number) {
    return (uint64_t)number < COUNT_OF(types) ? types[number].datatype : DATATYPE_NONE;
}

const char *onnx_type_name(int64_t number) {
    return (uint64_t)number < COUNT_OF(types) ? types[number].name : "unknown";
}
