// One element of a tensor whose type is known only at run time, on the host or the device.
#pragma once

#include "protocol/datatype.h"

#include <stdint.h>

#ifdef __CUDACC__
#include <cuda_bf16.h>
#include <cuda_fp16.h>

#define SCALAR static __device__ __forceinline__ __attribute__((unused))

SCALAR float fp16_to_float(uint16_t half) {
    return __half2float(__ushort_as_half(half));
}

SCALAR float bf16_to_float(uint16_t half) {
    return __uint_as_float((uint32_t)half << 16);
}

SCALAR uint16_t fp16_from_float(float value) {
    return __half_as_ushort(__float2half_rn(value));
}

SCALAR uint16_t bf16_from_float(float value) {
    return __nv_bfloat16_raw(__float2bfloat16_rn(value)).x; // CUDA 12.0 has no intrinsic on sm_75
}
#else
#include "protocol/half.h"

#define SCALAR HOST_DEVICE
#endif

// For FP32 and the half types.
SCALAR float load_float(const void *data, Datatype datatype, size_t index) {
    if (datatype == DATATYPE_FP32) return ((const float *)data)[index];
    const uint16_t half = ((const uint16_t *)data)[index];
    return datatype == DATATYPE_FP16 ? fp16_to_float(half) : bf16_to_float(half);
}

SCALAR void store_float(void *data, Datatype datatype, size_t index, float value) {
    if (datatype == DATATYPE_FP32)
        ((float *)data)[index] = value;
    else if (datatype == DATATYPE_FP16)
        ((uint16_t *)data)[index] = fp16_from_float(value);
    else
        ((uint16_t *)data)[index] = bf16_from_float(value);
}

// For any float type.
SCALAR double load_double(const void *data, Datatype datatype, size_t index) {
    if (datatype == DATATYPE_FP64) return ((const double *)data)[index];
    return (double)load_float(data, datatype, index);
}

SCALAR void store_double(void *data, Datatype datatype, size_t index, double value) {
    if (datatype == DATATYPE_FP64)
        ((double *)data)[index] = value;
    else
        store_float(data, datatype, index, (float)value);
}

// For BOOL and the integer types. A UINT64 from 2^63 up comes out negative.
SCALAR int64_t load_integer(const void *data, Datatype datatype, size_t index) {
    switch (datatype) {
    case DATATYPE_INT64:
    case DATATYPE_UINT64: return ((const int64_t *)data)[index];
    case DATATYPE_INT32: return ((const int32_t *)data)[index];
    case DATATYPE_UINT32: return ((const uint32_t *)data)[index];
    case DATATYPE_INT16: return ((const int16_t *)data)[index];
    case DATATYPE_UINT16: return ((const uint16_t *)data)[index];
    case DATATYPE_INT8: return ((const int8_t *)data)[index];
    case DATATYPE_BOOL: return ((const uint8_t *)data)[index] != 0;
    default: return ((const uint8_t *)data)[index];
    }
}

SCALAR void store_integer(void *data, Datatype datatype, size_t index, uint64_t value) {
    switch (datatype_size(datatype)) {
    case 8: ((uint64_t *)data)[index] = value; break;
    case 4: ((uint32_t *)data)[index] = (uint32_t)value; break;
    case 2: ((uint16_t *)data)[index] = (uint16_t)value; break;
    default: ((uint8_t *)data)[index] = (uint8_t)value;
    }
}

// For any type, whose bits it keeps.
SCALAR void copy_element(void *to, size_t to_index, const void *from, size_t from_index,
                         Datatype datatype) {
    switch (datatype_size(datatype)) {
    case 8: ((uint64_t *)to)[to_index] = ((const uint64_t *)from)[from_index]; break;
    case 4: ((uint32_t *)to)[to_index] = ((const uint32_t *)from)[from_index]; break;
    case 2: ((uint16_t *)to)[to_index] = ((const uint16_t *)from)[from_index]; break;
    default: ((uint8_t *)to)[to_index] = ((const uint8_t *)from)[from_index];
    }
}
